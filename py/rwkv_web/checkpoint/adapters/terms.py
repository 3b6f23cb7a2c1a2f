"""An adapter's tensors in canonical form, and whether they fit a base."""

from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.checkpoint.adapters.files import Adapter, Pair
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import Dialect, blinkdl, fla, transformers, web_rwkv
from rwkv_web.checkpoint.edits import LowRank, edited
from rwkv_web.checkpoint.spec import STATE, UNUSED, family_of, split_name
from rwkv_web.checkpoint.tuned_states import state_shapes, zeros
from rwkv_web.errors import FileError
from rwkv_web.formats.tensor import Shape, Tensor

_FLA = ("model.layers.", "model.embeddings.", "model.norm.", "lm_head.")
_FLA_6 = (".linear.", ".x_proj.", ".x_bias", ".bonus", ".mu")


@dataclass(frozen=True)
class Term:
    """What an adapter holds for one canonical tensor: a whole tensor, or a pair's product.

    A product is kept as its pair, unless the dialect reorders it, as it does small matrices.
    """

    name: str
    tensor: Tensor | None
    pair: Pair | None = None

    @property
    def shape(self) -> Shape:
        if self.tensor is None and self.pair:
            return self.pair.up.shape[0], self.pair.down.shape[1]
        assert self.tensor
        return self.tensor.shape


def terms_of(adapter: Adapter, version: str | None = None) -> list[Term]:
    """The terms without a base to check them against. The names then suggest the version."""
    return _terms(adapter, _dialects(adapter, version or _version_of(adapter))[0])


def fitted_terms(adapter: Adapter, base: Checkpoint) -> tuple[list[Term], list[str]]:
    """The terms in the base's shapes, and the names of tensors that belong to no model."""
    failures = []
    for dialect in _dialects(adapter, base.spec.version):
        try:
            return _fitted(_terms(adapter, dialect), base, dialect, adapter.name)
        except FileError as failure:
            failures.append(failure)
    raise failures[0]


def _version_of(adapter: Adapter) -> str:
    names = [*adapter.pairs, *adapter.whole]
    if any(name.startswith(_FLA) for name in names):
        return "6" if any(mark in name for name in names for mark in _FLA_6) else "7"
    return family_of(names)


def _dialects(adapter: Adapter, version: str) -> list[Dialect]:
    """Those that it may be in, the likeliest first."""
    names = [*adapter.pairs, *adapter.whole]
    if any(name.startswith(_FLA) for name in names):
        return [fla.dialect(version)]
    if any(name.startswith("rwkv.") for name in names):
        return [transformers.dialect()]
    if adapter.converter:
        return [web_rwkv.dialect(version, adapter.converter)]
    if adapter.container != "safetensors" or adapter.pairs:
        return [blinkdl.DIALECT]
    converted = [web_rwkv.dialect(version, name) for name in (web_rwkv.CURRENT, web_rwkv.OLD)]
    if adapter.name.lower().endswith(".st"):
        return [*converted, blinkdl.DIALECT]
    return [blinkdl.DIALECT, *converted]


def _terms(adapter: Adapter, dialect: Dialect) -> list[Term]:
    """Whole tensors come first: peft saves a base's table beside the pair that adds to it."""
    whole = dialect.to_canonical(adapter.whole, adapter.name)
    terms = [Term(name, tensor) for name, tensor in whole.items()]
    for stored, pair in adapter.pairs.items():
        shape = pair.up.shape[0], pair.down.shape[1]
        product = edited(zeros(shape), [LowRank(pair.up, pair.down, 1)])
        for name, tensor in dialect.to_canonical({stored: product}, adapter.name).items():
            terms.append(Term(name, None if tensor is product else tensor, pair))
    return terms


def _fitted(
    terms: list[Term], base: Checkpoint, dialect: Dialect, file: str
) -> tuple[list[Term], list[str]]:
    spec = base.spec
    shapes = state_shapes(spec) | {name: tensor.shape for name, tensor in base.tensors.items()}
    terms = [term for term in terms if term.name not in UNUSED]
    if spec.version[0] == "5":
        terms = [_per_head(term, base, dialect) for term in terms]
    strangers = [term for term in terms if term.name not in shapes]
    model = f"this RWKV-{spec.version} of {spec.layers} layers and width {spec.width}"
    if len(strangers) == len(terms):
        some = ", ".join(term.name[:60] for term in terms[:3]) or "no tensors"
        raise FileError(
            f"{file} matches nothing in {model}: it holds {some}. Use an adapter that was "
            "trained on this model."
        )
    fitted = []
    for term in terms:
        if term.name in shapes:
            fitted.append(_shaped(_without_padding(term, base), shapes[term.name], file, model))
        elif term.pair or split_name(term.name) or ".layers." in term.name or "lora" in term.name:
            raise FileError(
                f"{file} adapts {term.name:.100}, which {model} does not have. Use an adapter "
                "that was trained on this model."
            )
    if 0 < sum(term.name.endswith(STATE) for term in fitted) < spec.layers:
        raise FileError(f"{file} has a tuned state for only some layers of {model}.")
    return fitted, [term.name for term in strangers]


def _shaped(term: Term, shape: Shape, file: str, model: str) -> Term:
    squeezed = [[size for size in each if size != 1] for each in (term.shape, shape)]
    if squeezed[0] != squeezed[1] or (term.pair and term.shape != shape):
        raise FileError(
            f"{file} fits another shape of model: it has {list(term.shape)} for {term.name}, "
            f"where {model} has {list(shape)}. Use an adapter that was trained on this model."
        )
    if term.tensor and term.tensor.dtype.decoder is None:
        raise FileError(f"{file} stores {term.name} as {term.tensor.dtype.name}, not as floats.")
    return replace(term, tensor=term.tensor and term.tensor.reshape(shape))


def _without_padding(term: Term, base: Checkpoint) -> Term:
    """The base's head has lost the rows of zeros that padded it to the vocabulary."""
    rows = base.spec.outputs
    if term.name != "head.weight" or term.shape[:1] != (base.spec.vocab,):
        return term
    pair = term.pair and replace(term.pair, up=term.pair.up[:rows])
    return Term(term.name, term.tensor and term.tensor[:rows], pair)


def _per_head(term: Term, base: Checkpoint, dialect: Dialect) -> Term:
    """Early RWKV-5 has a decay and a bonus per head, which web-rwkv's converter repeats."""
    name, tensor, spec = term.name, term.tensor, base.spec
    if tensor is None or not name.endswith((".time_decay", ".time_first", ".time_faaaa")):
        return term
    single = tensor.size == spec.heads
    renamed = dialect.name == web_rwkv.CURRENT or (
        dialect.name == web_rwkv.OLD and spec.version == "5.0"
    )
    if name.endswith("time_first") or (name.endswith("time_faaaa") and single and renamed):
        name, tensor = name.replace("time_first", "time_faaaa"), tensor.map(np.exp)
    if single and spec.version == "5.2" and base.dialect == web_rwkv.CURRENT:
        tensor = tensor.strided(0, (spec.heads, spec.head_size), (1, 0))
    elif spec.version != "5.2" and dialect.name == web_rwkv.CURRENT and tensor.size == spec.width:
        tensor = tensor.strided(0, (spec.heads,), (spec.head_size,))
    return Term(name, tensor)
