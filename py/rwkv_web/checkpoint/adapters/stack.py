"""Adapters in order, each with its factors, as the edits of one base."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from rwkv_web.checkpoint.adapters.files import Adapter, open_adapter
from rwkv_web.checkpoint.adapters.options import Choice, Patterns, factor_for, preset, read_choices
from rwkv_web.checkpoint.adapters.terms import Term, fitted_terms
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.edits import Blend, Edit, LowRank
from rwkv_web.checkpoint.spec import STATE
from rwkv_web.errors import LoraAlphaError, OptionError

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
    skipped: list[str]  # its tensors that no pattern reaches, or that belong to no model


@dataclass(frozen=True)
class _Fitted:
    adapter: Adapter
    terms: list[Term]
    strangers: list[str]


@dataclass(frozen=True)
class Stack:
    edits: dict[str, tuple[Edit, ...]] = field(default_factory=dict, repr=False)
    infos: list[LoraInfo] = field(default_factory=list)
    identity: tuple[object, ...] = ()  # equal for the same files and factors
    opened: dict[str, _Fitted] = field(default_factory=dict, repr=False)

    def close(self, keeping: "Stack | None" = None) -> None:
        """Close the files, but for those shared with another stack."""
        for key, fitted in self.opened.items():
            if keeping is None or key not in keeping.opened:
                fitted.adapter.close()


async def open_stack(lora: object, base: Checkpoint, previous: Stack | None = None) -> Stack:
    """`lora` is the option. An adapter that `previous` has open is shared with it.

    Its edits then compare equal, which is how a back end knows to leave those tensors alone.
    """
    known = dict(previous.opened) if previous else {}
    edits: dict[str, tuple[Edit, ...]] = {}
    infos, identity, opened = [], [], {}
    with ExitStack() as undo:
        for choice in read_choices(lora):
            adapter = await open_adapter(choice.source)
            undo.callback(adapter.close)
            # The ending can decide how the same bytes are read.
            key = adapter.digest + (".st" if adapter.name.lower().endswith(".st") else "")
            if key in known:
                adapter.close()
            else:
                known[key] = _Fitted(adapter, *fitted_terms(adapter, base))
            fitted = opened[key] = known[key]

            alpha = adapter.alpha if choice.alpha is None else choice.alpha
            factors = list(_factors(fitted, choice, alpha, base.spec.version))
            changed = set()
            for term, factor in factors:
                if factor := factor and factor * choice.strength:
                    edit = _edit(term, factor, adds=choice.blend is not None)
                    edits[term.name] = (*edits.get(term.name, ()), edit)
                    changed.add(term.name)
            skipped = fitted.strangers + [term.name for term, factor in factors if factor is None]
            infos.append(
                LoraInfo(adapter.name, alpha, choice.strength, choice.blend, len(changed), skipped)
            )
            if changed:
                identity.append((key, alpha and float(alpha), choice.strength, choice.blend))
        undo.pop_all()
    return Stack(edits, infos, tuple(identity), opened)


def _factors(
    fitted: _Fitted, choice: Choice, alpha: float | None, version: str
) -> Iterator[tuple[Term, float | None]]:
    """For a pair the factor is its alpha. None leaves a term out."""

    def required() -> float:
        if alpha is None:
            raise LoraAlphaError(
                f"{fitted.adapter.name} does not say which alpha it was trained with. Give the "
                "trainer's lora_alpha as alpha, or add peft's adapter_config.json."
            )
        return alpha

    if choice.blend is None:
        for term in fitted.terms:
            own = term.pair.alpha if term.pair else 1
            yield term, required() if own is None else own
        return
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
