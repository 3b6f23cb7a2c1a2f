"""An adapter's tensors in canonical form, and whether they fit a base."""

from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.checkpoint.adapters.files import Adapter
from rwkv_web.checkpoint.adapters.growing import BY_TOKEN
from rwkv_web.checkpoint.adapters.methods import Derived, Pair
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import Dialect, blinkdl, fla, transformers, web_rwkv
from rwkv_web.checkpoint.edits import LowRank, edited
from rwkv_web.checkpoint.spec import STATE_PARTS, UNUSED, family_of, split_name
from rwkv_web.checkpoint.tuned_states import state_shapes, zeros
from rwkv_web.errors import FileError
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.tensor import Shape, Tensor, concatenate
from rwkv_web.notices import some_of

_FLA = ("model.layers.", "model.embeddings.", "model.norm.", "lm_head.")
_FLA_6 = (".linear.", ".x_proj.", ".x_bias", ".bonus", ".mu")


@dataclass(frozen=True)
class Term:
    """What an adapter holds for one canonical tensor: a whole tensor, or a pair's product.

    A product is kept as its pair, unless the dialect reorders it, as it does small matrices.
    With both, `tensor` is the change and `pair` gives only its factors.
    """

    name: str
    tensor: Tensor | None
    pair: Pair | None = None
    plain: bool = True  # LoRA's own, which blend patterns know

    @property
    def shape(self) -> Shape:
        if self.tensor is None and self.pair:
            return self.pair.up.shape[0], self.pair.down.shape[1]
        assert self.tensor
        return self.tensor.shape


def terms_of(adapter: Adapter, version: str | None = None) -> list[Term]:
    """The terms without a base to check them against. The names then suggest the version."""
    return _terms(adapter, _dialects(adapter, version or _version_of(adapter))[0])


def whole_tensors(adapter: Adapter, version: str) -> dict[str, Tensor]:
    return _dialects(adapter, version)[0].to_canonical(adapter.changes.whole, adapter.name)


def fitted_terms(adapter: Adapter, base: Checkpoint) -> tuple[list[Term], list[str]]:
    """The terms in the base's shapes, and the names of the trainer's own counters."""
    failures = []
    for dialect in _dialects(adapter, base.spec.version):
        try:
            terms = _terms(adapter, dialect)
            for change in adapter.changes.derived:
                terms += _derived_terms(change, adapter, base, dialect)
            return _fitted(terms, base, dialect, adapter.name)
        except FileError as failure:
            failures.append(failure)
    raise failures[0]


def _version_of(adapter: Adapter) -> str:
    names = adapter.changes.names
    if any(name.startswith(_FLA) for name in names):
        return "6" if any(mark in name for name in names for mark in _FLA_6) else "7"
    return family_of(names)


def _dialects(adapter: Adapter, version: str) -> list[Dialect]:
    """Those that it may be in, the likeliest first."""
    names = adapter.changes.names
    if any(name.startswith(_FLA) for name in names):
        return [fla.dialect(version)]
    if any(name.startswith("rwkv.") for name in names):
        return [transformers.dialect()]
    if adapter.changes.converter:
        return [web_rwkv.dialect(version, adapter.changes.converter)]
    if adapter.container != "safetensors" or adapter.changes.pairs:
        return [blinkdl.DIALECT]
    converted = [web_rwkv.dialect(version, name) for name in (web_rwkv.CURRENT, web_rwkv.OLD)]
    if adapter.name.lower().endswith(".st"):
        return [*converted, blinkdl.DIALECT]
    return [blinkdl.DIALECT, *converted]


def _terms(adapter: Adapter, dialect: Dialect) -> list[Term]:
    """Whole tensors come first: peft saves a base's table beside the pair that adds to it."""
    changes = adapter.changes
    whole = dialect.to_canonical(changes.whole, adapter.name)
    terms = [Term(name, tensor) for name, tensor in whole.items()]
    for stored, pair in changes.pairs.items():
        terms += _added(stored, pair, dialect, adapter.name, plain=not changes.initial)
    return terms


def _added(stored: str, pair: Pair, dialect: Dialect, file: str, plain: bool) -> list[Term]:
    shape = pair.up.shape[0], pair.down.shape[1]
    product = edited(zeros(shape), [LowRank(pair.up, pair.down, 1)])
    return [
        Term(name, None if tensor is product else tensor, pair, plain)
        for name, tensor in dialect.to_canonical({stored: product}, file).items()
    ]


def _derived_terms(
    change: Derived, adapter: Adapter, base: Checkpoint, dialect: Dialect
) -> list[Term]:
    name, file = dialect.canonical_name(change.name), adapter.name
    if name in UNUSED:
        return []
    if name not in base.tensors or base.tensors[name].ndim < 2:
        raise FileError(
            f"{file} adapts {name:.100}, which {_described(base)} does not have. Use an adapter "
            "that was trained on this model."
        )
    matrix = adapter.changes.whole.get(change.name)
    if matrix is None or matrix.ndim != 2 or matrix.dtype.decoder is None:
        (matrix,) = dialect.to_stored({name: base.tensors[name]}).values()
    try:
        made = change.make(matrix)
    except ValueError:
        raise FileError(
            f"{file} fits another shape of model: its {change.stored:.100} does not fit the "
            f"{list(matrix.shape)} of {name} in {_described(base)}. Use an adapter that was "
            "trained on this model, with its config if it has one."
        ) from None
    if isinstance(made, Pair):
        return _added(change.name, made, dialect, file, plain=False)
    unscaled = Pair(zeros((1, 1)), zeros((1, 1)), alpha=1)
    tensors = dialect.to_canonical({change.name: made}, file)
    return [Term(name, tensor, unscaled, plain=False) for name, tensor in tensors.items()]


def _described(base: Checkpoint) -> str:
    spec = base.spec
    return f"this RWKV-{spec.version} of {spec.layers} layers and width {spec.width}"


def _fitted(
    terms: list[Term], base: Checkpoint, dialect: Dialect, file: str
) -> tuple[list[Term], list[str]]:
    spec = base.spec
    shapes = state_shapes(spec) | {name: tensor.shape for name, tensor in base.tensors.items()}
    terms = [term for term in terms if term.name not in UNUSED]
    if spec.version[0] == "5":
        terms = [_per_head(term, base, dialect) for term in terms]
    strangers = [term for term in terms if term.name not in shapes]
    model = _described(base)
    if len(strangers) == len(terms):
        some = ", ".join(term.name[:60] for term in terms[:3]) or "no tensors"
        raise FileError(
            f"{file} matches nothing in {model}: it holds {some}. Use an adapter that was "
            "trained on this model."
        )
    fitted = []
    for term in terms:
        if term.name in shapes:
            fitted.append(_shaped(_resized(term, base), shapes[term.name], file, model))
        elif term.pair or split_name(term.name) or ".layers." in term.name or "lora" in term.name:
            raise FileError(
                f"{file} adapts {term.name:.100}, which {model} does not have. Use an adapter "
                "that was trained on this model."
            )
    if trained := [term.name for term in strangers if not _is_counter(term)]:
        raise FileError(
            f"{file} holds tensors that {model} has no place for: {some_of(trained)}. Without them "
            "it would not do what it was trained to do, so it is not applied."
        )
    for part in STATE_PARTS:
        if 0 < sum(term.name.endswith(part) for term in fitted) < spec.layers:
            raise FileError(f"{file} has a tuned state for only some layers of {model}.")
    return fitted, [term.name for term in strangers]


def _is_counter(term: Term) -> bool:
    return bool(term.tensor and term.tensor.size <= 1 and is_bookkeeping(term.name))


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


def _resized(term: Term, base: Checkpoint) -> Term:
    """A head has lost the zero rows that padded it, and another adapter may have added tokens."""
    if not term.name.endswith(BY_TOKEN) or len(term.shape) != 2:
        return term
    rows, width = base.tensors[term.name].shape
    if term.name == "emb.weight" and term.pair and term.shape[0] == width != term.shape[1]:
        # Trainers name an embedding's pair as a linear layer's, whose inputs are the tokens.
        term = replace(term, pair=replace(term.pair, up=term.pair.down.T, down=term.pair.up.T))
    own, pair = term.shape[0], term.pair
    if term.name == "head.weight" and own in (base.spec.vocab, rows + base.head_padding):
        pair = pair and replace(pair, up=pair.up[:rows])
        return replace(term, tensor=term.tensor and term.tensor[:rows], pair=pair)
    if pair and term.tensor is None and own < rows and own in base.former_rows:
        padding = zeros((rows - own, pair.up.shape[1]))
        return replace(term, pair=replace(pair, up=concatenate([pair.up, padding])))
    return term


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
