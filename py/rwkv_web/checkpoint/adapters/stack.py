"""Several adapters in order, each with its factors, as the edits of one base model."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from rwkv_web.checkpoint.adapters.added_tokens import TOKEN_TABLES, with_added_tokens
from rwkv_web.checkpoint.adapters.factors import edit_for, term_factors
from rwkv_web.checkpoint.adapters.files import Adapter, open_adapter, unmerged_adapter
from rwkv_web.checkpoint.adapters.methods import holds_principal_part
from rwkv_web.checkpoint.adapters.options import LoraEntry, Patterns, read_entries
from rwkv_web.checkpoint.adapters.terms import Term, fitted_terms, whole_tensors
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import Edit
from rwkv_web.checkpoint.kinds import PISSA_FILE
from rwkv_web.errors import FileError, LoraAlphaError, Option
from rwkv_web.notices import some_of
from rwkv_web.sources import DownloadOptions

# Open adapters are known by a key: a hash of their files, or this for the one inside the base.
_UNMERGED = "unmerged"


@dataclass(frozen=True)
class LoraInfo:
    """How one adapter was applied."""

    name: str
    alpha: float | None  # as given, or from its config
    strength: float
    blend: str | Patterns | None
    tensors: int  # how many of the model's it changes
    skipped: list[str]  # its tensors that no pattern reaches, and the trainer's counters
    method: str = "LoRA"  # or "PiSSA", "DiSHA" or "MiSS"


@dataclass(frozen=True)
class FittedAdapter:
    """An open adapter with its terms in the shapes of one base."""

    adapter: Adapter
    terms: list[Term]
    counters: list[str]  # the names of the trainer's own counters, which are left out
    token_adders: tuple[str, ...]  # the keys of the adapters that had added tokens to that base


@dataclass(frozen=True)
class Stack:
    """The adapters in use, and what they do to each tensor."""

    checkpoint: Checkpoint  # what the edits apply to: the base, with any tokens that were added
    edits: dict[str, tuple[Edit, ...]] = field(default_factory=dict, repr=False)
    infos: list[LoraInfo] = field(default_factory=list)
    identity: tuple[object, ...] = ()  # equal for the same files and factors; in the fingerprint
    opened: dict[str, FittedAdapter] = field(default_factory=dict, repr=False)  # by key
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
    """Open the adapters of the option `lora`. One that is unmerged in the base's file comes first.

    An adapter that `previous` has open is shared with it. Its edits then compare equal, which is
    how a back end knows to leave those tensors alone.
    """
    already_fitted = previous.opened if previous else {}
    adapters = {key: fitted.adapter for key, fitted in already_fitted.items()}
    entries: list[tuple[str, LoraEntry]] = []
    with ExitStack() as on_failure:
        for entry in read_entries(lora):
            adapter = await open_adapter(entry.source, downloads, base.layout)
            on_failure.callback(adapter.close)
            key = _key_of(adapter)
            if key in adapters:
                adapter.close()
            else:
                adapters[key] = adapter
            entries.append((key, entry))
        if base.unmerged:
            if _UNMERGED not in adapters:
                adapters[_UNMERGED] = await unmerged_adapter(base)
            entries.insert(0, (_UNMERGED, LoraEntry(None, base.lora_alpha, 1.0, None)))

        base, token_adders = await _add_tokens(base, entries, adapters)
        opened = {}
        for key in dict.fromkeys(key for key, _ in entries):
            fitted = already_fitted.get(key)
            if fitted is None or fitted.token_adders != token_adders:
                fitted = await _fit(adapters[key], base, token_adders)
            opened[key] = fitted
        stack = _build_stack(entries, opened, base)
        on_failure.pop_all()
    return stack


def _key_of(adapter: Adapter) -> str:
    """The same bytes can be read in two layouts, which are then two adapters."""
    return f"{adapter.digest}.st" if adapter.prefers_web_rwkv else adapter.digest


async def _add_tokens(
    base: Checkpoint, entries: list[tuple[str, LoraEntry]], adapters: dict[str, Adapter]
) -> tuple[Checkpoint, tuple[str, ...]]:
    """The base with every token that the adapters add, and the keys of those that add any."""
    token_adders = []
    for key, entry in entries:
        if entry.strength != 0 and entry.blend is None:
            extended = await _with_tokens_of(adapters[key], base)
            if extended is not base:
                token_adders.append(key)
                base = extended
    return base, tuple(token_adders)


async def _with_tokens_of(adapter: Adapter, base: Checkpoint) -> Checkpoint:
    return await with_added_tokens(base, whole_tensors(adapter, base.spec.version), adapter.name)


async def _fit(adapter: Adapter, base: Checkpoint, token_adders: tuple[str, ...]) -> FittedAdapter:
    base = await _with_tokens_of(adapter, base)  # one that is turned off must still fit
    terms, counters = fitted_terms(adapter, base)
    if adapter.alpha is None and await _is_pissa_without_start(terms, base):
        raise FileError(
            f"{adapter.name} is a PiSSA adapter, for its pairs hold the principal part of the "
            f"base. Give it together with its trainer's {PISSA_FILE}, or peft's config.",
            reason="missing-file",
            file=adapter.name,
            missing=PISSA_FILE,
        )
    return FittedAdapter(adapter, terms, counters, token_adders)


async def _is_pissa_without_start(terms: list[Term], base: Checkpoint) -> bool:
    """Whether what was read as a plain LoRA is a PiSSA, judging by its first pair in a layer."""
    for term in terms:
        is_plain_pair = term.is_plain_lora and term.tensor is None
        if term.pair is not None and is_plain_pair and not term.name.endswith(TOKEN_TABLES):
            return await holds_principal_part(term.pair, base.tensors[term.name])
    return False


def _build_stack(
    entries: list[tuple[str, LoraEntry]], opened: dict[str, FittedAdapter], base: Checkpoint
) -> Stack:
    edits: dict[str, tuple[Edit, ...]] = {}
    infos = []
    identity = []
    warnings = []
    for key, entry in entries:
        adapter = opened[key].adapter
        terms = opened[key].terms
        if entry.alpha is None:
            entry = replace(entry, alpha=adapter.alpha)
        if key == _UNMERGED:
            replaced = _replaced_tensors(entries[1:], opened)
            terms = [term for term in terms if term.name not in replaced]
            _check_unmerged_alpha(terms, entry.alpha, adapter.name)

        changed = set()
        unmatched = []
        for term, factor in term_factors(terms, entry, adapter.name, base.spec.version):
            if factor is None:
                unmatched.append(term.name)
            elif factor * entry.strength != 0:
                edit = edit_for(term, factor * entry.strength, is_blended=entry.blend is not None)
                edits[term.name] = (*edits.get(term.name, ()), edit)
                changed.add(term.name)

        if changed:
            identity.append(_identity(adapter, entry))
        warnings += adapter.warnings + _left_out_warnings(adapter, unmatched, changed, base)
        if key != _UNMERGED:
            info = LoraInfo(
                name=adapter.name,
                alpha=entry.alpha,
                strength=entry.strength,
                blend=entry.blend,
                tensors=len(changed),
                skipped=opened[key].counters + unmatched,
                method=adapter.changes.method,
            )
            infos.append(info)
    return Stack(base, edits, infos, tuple(identity), opened, list(dict.fromkeys(warnings)))


def _identity(adapter: Adapter, entry: LoraEntry) -> tuple[object, ...]:
    """One adapter's part of the fingerprint. Its repr must not change."""
    alpha = float(entry.alpha) if entry.alpha else entry.alpha  # a config's 8 is the option's 8.0
    return _key_of(adapter), alpha, entry.strength, entry.blend


def _replaced_tensors(
    entries: list[tuple[str, LoraEntry]], opened: dict[str, FittedAdapter]
) -> set[str]:
    """The tensors that these adapters replace outright, so that earlier changes to them are moot.

    That happens when a model with unmerged pairs is also given as its own adapter.
    """
    replaced = set()
    for key, entry in entries:
        if entry.strength == 1 and entry.blend is None:
            replaced |= {term.name for term in opened[key].terms if term.pair is None}
    return replaced


def _check_unmerged_alpha(terms: list[Term], alpha: float | None, file: str) -> None:
    if alpha is not None:
        return
    for term in terms:
        if term.pair is not None and term.pair.alpha is None:
            raise LoraAlphaError(
                f"{file} holds LoRA pairs that were never merged, as for {term.name}, and does not "
                "say which alpha they were trained with. Give it as ",
                Option("lora_alpha"),
                ". After a PiSSA run of RWKV-PEFT it is the rank.",
                file=file,
            )


def _left_out_warnings(
    adapter: Adapter, unmatched: list[str], changed: set[str], base: Checkpoint
) -> list[str]:
    """Warnings about the parts of an adapter that are not applied."""
    warnings = []
    if unmatched:
        warnings.append(f"These tensors of {adapter.name} were not merged: {some_of(unmatched)}.")
    has_head_pair = any(name.endswith("head.weight") for name in adapter.changes.pairs)
    if has_head_pair and base.head_padding and "head.weight" in changed:
        warnings.append(
            f"The last {base.head_padding:,} rows of the head are padding in {base.name}, so what "
            f"{adapter.name} adds to them is left out."
        )
    return warnings
