"""Adapters in order, each with its factors, as the edits of one base."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from rwkv_web.checkpoint.adapters.files import Adapter, open_adapter, unmerged_adapter
from rwkv_web.checkpoint.adapters.growing import BY_TOKEN, grown
from rwkv_web.checkpoint.adapters.methods import holds_principal_part
from rwkv_web.checkpoint.adapters.options import Choice, Patterns, factor_for, preset, read_choices
from rwkv_web.checkpoint.adapters.terms import Term, fitted_terms, whole_tensors
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.edits import Blend, Edit, LowRank
from rwkv_web.checkpoint.marks import PISSA_FILE
from rwkv_web.checkpoint.spec import STATE
from rwkv_web.errors import FileError, LoraAlphaError, OptionError
from rwkv_web.notices import some_of
from rwkv_web.sources import DownloadOptions

_OWN = "unmerged"  # the key of the adapter inside the base

# As in web-rwkv: what patterns never reach, and what interpolates although it has several axes.
_NEVER_BLENDED = ("emb.weight", "head.weight")
_AS_VECTORS = (".time_decay", ".time_faaaa", STATE)


@dataclass(frozen=True)
class LoraInfo:
    name: str
    alpha: float | None  # as given, or from its config
    strength: float
    blend: str | Patterns | None
    tensors: int  # how many of the model's it changes
    skipped: list[str]  # its tensors that no pattern reaches, and the trainer's counters
    method: str = "LoRA"  # or "PiSSA", "DiSHA" or "MiSS"


@dataclass(frozen=True)
class _Fitted:
    adapter: Adapter
    terms: list[Term]
    counters: list[str]
    growers: tuple[str, ...]  # the adapters that had added tokens to the base that it fits


@dataclass(frozen=True)
class Stack:
    checkpoint: Checkpoint  # what the edits apply to: the base, with any tokens that were added
    edits: dict[str, tuple[Edit, ...]] = field(default_factory=dict, repr=False)
    infos: list[LoraInfo] = field(default_factory=list)
    identity: tuple[object, ...] = ()  # equal for the same files and factors
    opened: dict[str, _Fitted] = field(default_factory=dict, repr=False)
    warnings: list[str] = field(default_factory=list)

    def close(self, keeping: "Stack | None" = None) -> None:
        """Close the files, but for those shared with another stack."""
        for key, fitted in self.opened.items():
            if keeping is None or key not in keeping.opened:
                fitted.adapter.close()


async def open_stack(
    lora: object,
    base: Checkpoint,
    previous: Stack | None = None,
    downloads: DownloadOptions | None = None,
) -> Stack:
    """`lora` is the option. One that the base's own file holds unmerged comes before them all.

    An adapter that `previous` has open is shared with it. Its edits then compare equal, which is
    how a back end knows to leave those tensors alone.
    """
    known = dict(previous.opened) if previous else {}
    with ExitStack() as undo:
        adapters = {key: fitted.adapter for key, fitted in known.items()}
        chosen = [
            (await _opened(c.source, adapters, undo, downloads), c) for c in read_choices(lora)
        ]
        if base.unmerged:
            adapters[_OWN] = adapters.get(_OWN) or await unmerged_adapter(base)
            chosen.insert(0, (_OWN, Choice(None, base.lora_alpha, 1.0, None)))

        growers: tuple[str, ...] = ()
        for key, choice in chosen:
            if choice.strength and choice.blend is None:
                before, base = base, await _grown(base, adapters[key])
                growers += (key,) if base is not before else ()
        opened = {}
        for key, _ in chosen:
            if key not in known or known[key].growers != growers:
                known[key] = await _fit(adapters[key], base, growers)
            opened[key] = known[key]
        stack = _stacked(chosen, opened, base)
        undo.pop_all()
    return stack


async def _opened(
    source: object, adapters: dict[str, Adapter], undo: ExitStack, downloads: DownloadOptions | None
) -> str:
    adapter = await open_adapter(source, downloads)
    undo.callback(adapter.close)
    # The ending can decide how the same bytes are read.
    key = adapter.digest + (".st" if adapter.name.lower().endswith(".st") else "")
    if adapters.setdefault(key, adapter) is not adapter:
        adapter.close()
    return key


async def _grown(base: Checkpoint, adapter: Adapter) -> Checkpoint:
    return await grown(base, whole_tensors(adapter, base.spec.version).items(), adapter.name)


async def _fit(adapter: Adapter, base: Checkpoint, growers: tuple[str, ...]) -> _Fitted:
    base = await _grown(base, adapter)  # one that is turned off must still fit
    terms, counters = fitted_terms(adapter, base)
    pairs = {t.name: t.pair for t in terms if t.pair and t.plain and t.tensor is None}
    name = next((name for name in pairs if not name.endswith(BY_TOKEN)), None)
    if (
        name
        and adapter.alpha is None
        and await holds_principal_part(pairs[name], base.tensors[name])
    ):
        raise FileError(
            f"{adapter.name} is a PiSSA adapter, for its pairs hold the principal part of the "
            f"base. Give it together with its trainer's {PISSA_FILE}, or peft's config."
        )
    return _Fitted(adapter, terms, counters, growers)


def _stacked(
    chosen: list[tuple[str, Choice]], opened: dict[str, _Fitted], base: Checkpoint
) -> Stack:
    edits: dict[str, tuple[Edit, ...]] = {}
    infos, identity, warnings = [], [], []
    for key, choice in chosen:
        fitted = opened[key]
        adapter = fitted.adapter
        alpha = adapter.alpha if choice.alpha is None else choice.alpha
        if key == _OWN:
            fitted = _own(fitted, alpha, [(opened[k], c) for k, c in chosen[1:]])
        factors = list(_factors(fitted, choice, alpha, base.spec.version))
        changed = set()
        for term, factor in factors:
            if factor := factor and factor * choice.strength:
                edit = _edit(term, factor, adds=choice.blend is not None)
                edits[term.name] = (*edits.get(term.name, ()), edit)
                changed.add(term.name)
        if changed:
            known_by = adapter.digest if key == _OWN else key
            identity.append((known_by, alpha and float(alpha), choice.strength, choice.blend))
        unmatched = [term.name for term, factor in factors if factor is None]
        warnings += adapter.warnings + list(_cautions(adapter, unmatched, changed, base))
        if key != _OWN:
            infos.append(
                LoraInfo(
                    adapter.name, alpha, choice.strength, choice.blend, len(changed),
                    fitted.counters + unmatched, adapter.changes.method,
                )
            )  # fmt: skip
    return Stack(base, edits, infos, tuple(identity), opened, list(dict.fromkeys(warnings)))


def _own(fitted: _Fitted, alpha: float | None, later: list[tuple[_Fitted, Choice]]) -> _Fitted:
    """Less the matrices that an adapter replaces, as the same file does when it is given as one."""
    replaced = {
        term.name
        for other, choice in later
        if choice.strength == 1 and choice.blend is None
        for term in other.terms
        if term.pair is None
    }
    terms = [term for term in fitted.terms if term.name not in replaced]
    needing = next((term for term in terms if term.pair and term.pair.alpha is None), None)
    if needing and alpha is None:
        raise LoraAlphaError(
            f"{fitted.adapter.name} holds LoRA pairs that were never merged, as for "
            f"{needing.name}, and does not say which alpha they were trained with. Give it as "
            "`lora_alpha`. After a PiSSA run of RWKV-PEFT it is the rank."
        )
    return replace(fitted, terms=terms)


def _cautions(
    adapter: Adapter, unmatched: list[str], changed: set[str], base: Checkpoint
) -> Iterator[str]:
    if unmatched:
        yield f"These tensors of {adapter.name} were not merged: {some_of(unmatched)}."
    on_head = any(name.endswith("head.weight") for name in adapter.changes.pairs)
    if on_head and base.head_padding and "head.weight" in changed:
        yield (
            f"The last {base.head_padding:,} rows of the head are padding in {base.name}, so what "
            f"{adapter.name} adds to them is left out."
        )


def _factors(
    fitted: _Fitted, choice: Choice, alpha: float | None, version: str
) -> Iterator[tuple[Term, float | None]]:
    """For a pair the factor is its alpha. None leaves a term out."""

    def required() -> float:
        if alpha is None:
            raise LoraAlphaError(
                f"{fitted.adapter.name} does not say which alpha it was trained with. Give the "
                "trainer's lora_alpha as `alpha`, or add peft's adapter_config.json."
            )
        return alpha

    if choice.blend is None:
        for term in fitted.terms:
            own = term.pair.alpha if term.pair else 1
            yield term, required() if own is None else own
        return
    if not all(term.plain for term in fitted.terms):
        raise OptionError(
            f"Blend patterns are for plain LoRA, which {fitted.adapter.name} is not. Scale it with "
            "`strength`."
        )
    patterns = preset(choice.blend, required()) if isinstance(choice.blend, str) else choice.blend
    dialect, reached = web_rwkv.dialect(version), False
    for term in fitted.terms:
        names = () if term.name in _NEVER_BLENDED else (term.name, dialect.stored_name(term.name))
        factor = factor_for(patterns, *names)
        reached = reached or factor is not None
        yield term, factor
    if not reached:
        raise OptionError(
            f"The blend matches nothing in {fitted.adapter.name}. Patterns are searched for in "
            f"names such as {fitted.terms[-1].name}, and never reach the embedding or the head."
        )


def _edit(term: Term, factor: float, adds: bool) -> Edit:
    """`adds` is web-rwkv's way with a whole matrix, which its trainer meant as a replacement."""
    if term.tensor is None:
        assert term.pair
        return LowRank(term.pair.up, term.pair.down, factor / term.pair.divisor)
    if term.pair:
        return Blend(term.tensor, 1, factor / term.pair.divisor)
    is_matrix = term.tensor.ndim > 1 and not term.name.endswith(_AS_VECTORS)
    return Blend(term.tensor, 1 if adds and is_matrix else 1 - factor, factor)
