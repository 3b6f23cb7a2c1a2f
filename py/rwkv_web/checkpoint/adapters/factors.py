"""The factor of each of an adapter's terms: its alpha, or that of a blend pattern."""

from rwkv_web.checkpoint.adapters.options import LoraEntry, factor_for, preset
from rwkv_web.checkpoint.adapters.terms import Term
from rwkv_web.checkpoint.dialects import web_rwkv
from rwkv_web.checkpoint.edits import Blend, Edit, LowRank
from rwkv_web.checkpoint.spec import STATE
from rwkv_web.errors import LoraAlphaError, Option, OptionError

# As in web-rwkv: what patterns never reach, and what interpolates although it has several axes.
_NEVER_BLENDED = ("emb.weight", "head.weight")
_BLENDED_AS_VECTORS = (".time_decay", ".time_faaaa", STATE)

Factors = list[tuple[Term, float | None]]


def term_factors(terms: list[Term], entry: LoraEntry, file: str, version: str) -> Factors:
    """Each term with its factor, before `strength`. A pair's is its alpha. None leaves it out."""
    if entry.blend is None:
        return [(term, _trained_factor(term, entry, file)) for term in terms]

    if not all(term.is_plain_lora for term in terms):
        raise OptionError(
            f"Blend patterns are for plain LoRA, which {file} is not. Scale it with ",
            Option("strength"),
            ".",
        )
    patterns = entry.blend
    if isinstance(patterns, str):
        patterns = preset(patterns, _required_alpha(entry, file))
    dialect = web_rwkv.dialect(version)
    factors: Factors = []
    for term in terms:
        if term.name in _NEVER_BLENDED:
            factors.append((term, None))
        else:
            factors.append((term, factor_for(patterns, term.name, dialect.stored_name(term.name))))
    if all(factor is None for _, factor in factors):
        raise OptionError(
            f"The blend matches nothing in {file}. Patterns are searched for in names such as "
            f"{terms[-1].name}, and never reach the embedding or the head."
        )
    return factors


def edit_for(term: Term, factor: float, is_blended: bool) -> Edit:
    """The edit that applies a term with this factor."""
    if term.tensor is None:
        assert term.pair is not None
        return LowRank(term.pair.up, term.pair.down, factor / term.pair.divisor)
    if term.pair is not None:
        return Blend(term.tensor, keep=1, scale=factor / term.pair.divisor)
    is_matrix = term.tensor.ndim > 1 and not term.name.endswith(_BLENDED_AS_VECTORS)
    if is_blended and is_matrix:  # web-rwkv adds what the trainer meant as a replacement
        return Blend(term.tensor, keep=1, scale=factor)
    return Blend(term.tensor, keep=1 - factor, scale=factor)


def _trained_factor(term: Term, entry: LoraEntry, file: str) -> float:
    """The factor with which the term does what it did in training."""
    if term.pair is None:
        return 1
    if term.pair.alpha is not None:
        return term.pair.alpha
    return _required_alpha(entry, file)


def _required_alpha(entry: LoraEntry, file: str) -> float:
    if entry.alpha is None:
        raise LoraAlphaError(
            f"{file} does not say which alpha it was trained with. Give the trainer's lora_alpha "
            "as ",
            Option("alpha"),
            ", or add peft's adapter_config.json.",
            file=file,
        )
    return entry.alpha
