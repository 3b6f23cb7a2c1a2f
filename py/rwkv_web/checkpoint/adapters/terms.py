"""An adapter's changes under canonical names, and whether they fit a base model."""

from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.checkpoint.adapters.added_tokens import TOKEN_TABLES
from rwkv_web.checkpoint.adapters.files import Adapter
from rwkv_web.checkpoint.adapters.methods import Derived, Pair
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import Dialect, blinkdl, fla, rwkv_rs, transformers, web_rwkv
from rwkv_web.checkpoint.edits import LowRank, edited
from rwkv_web.checkpoint.spec import STATE_PARTS, UNUSED, family_of, split_name
from rwkv_web.checkpoint.tuned_states import state_shapes
from rwkv_web.errors import FileError
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.tensor import Shape, Tensor, concatenate, squeezed
from rwkv_web.notices import some_of


@dataclass(frozen=True)
class Term:
    """What an adapter holds for one canonical tensor.

    - Only `tensor`: a replacement for the base's.
    - Only `pair`: a product to add.
    - Both: `tensor` is the change to add, and `pair` gives only its alpha and divisor. A product
      takes this form where the dialect reorders it, as some do small matrices.
    """

    name: str
    tensor: Tensor | None
    pair: Pair | None = None
    is_plain_lora: bool = True  # as opposed to PiSSA and others, which blend patterns do not know

    @property
    def shape(self) -> Shape:
        if self.tensor is not None:
            return self.tensor.shape
        assert self.pair is not None
        return self.pair.shape


def terms_of(adapter: Adapter, version: str | None = None) -> list[Term]:
    """The terms without a base to check them against. The names then suggest the version."""
    likeliest = _dialects(adapter, version or _version_of(adapter))[0]
    return _stored_terms(adapter, likeliest)


def whole_tensors(adapter: Adapter, version: str) -> dict[str, Tensor]:
    """The tensors that the adapter replaces, by canonical name."""
    likeliest = _dialects(adapter, version)[0]
    return likeliest.to_canonical(adapter.changes.whole, adapter.name)


def fitted_terms(adapter: Adapter, base: Checkpoint) -> tuple[list[Term], list[str]]:
    """The terms in the base's shapes, and the names of the trainer's own counters."""
    failures = []
    for dialect in _dialects(adapter, base.spec.version):
        try:
            terms = _stored_terms(adapter, dialect)
            for change in adapter.changes.derived:
                terms += _derived_terms(change, adapter, base, dialect)
            return _fit_terms(terms, base, dialect, adapter.name)
        except FileError as failure:
            failures.append(failure)
    raise failures[0]


def _version_of(adapter: Adapter) -> str:
    names = adapter.changes.names
    if any(name.startswith("model.") for name in names):
        return fla.version_of(names)
    return family_of(names)


def _dialects(adapter: Adapter, version: str) -> list[Dialect]:
    """The dialects that the adapter may be in, the likeliest first."""
    changes = adapter.changes
    if rwkv_rs.matches(changes.names):
        return [rwkv_rs.dialect()]
    if any(name.startswith("model.") for name in changes.names):
        return [fla.dialect(version)]
    if any(name.startswith("rwkv.") for name in changes.names):
        return [transformers.dialect()]
    if changes.converter is not None:
        return [web_rwkv.dialect(version, changes.converter)]
    if adapter.container != "safetensors" or changes.pairs:
        return [blinkdl.DIALECT]
    converted = [web_rwkv.dialect(version, name) for name in (web_rwkv.CURRENT, web_rwkv.OLD)]
    if adapter.prefers_web_rwkv:
        return [*converted, blinkdl.DIALECT]
    return [blinkdl.DIALECT, *converted]


def _stored_terms(adapter: Adapter, dialect: Dialect) -> list[Term]:
    """The terms for the adapter's whole tensors and pairs.

    Whole tensors come first, since peft saves a base's table beside the pair that adds to it.
    """
    changes = adapter.changes
    whole = dialect.to_canonical(changes.whole, adapter.name)
    terms = [Term(name, tensor) for name, tensor in whole.items()]
    for stored, pair in changes.pairs.items():
        terms += _pair_terms(stored, pair, dialect, adapter.name, is_plain_lora=not changes.initial)
    return terms


def _pair_terms(
    stored: str, pair: Pair, dialect: Dialect, file: str, is_plain_lora: bool
) -> list[Term]:
    product = edited(Tensor.zeros(pair.shape), [LowRank(pair.up, pair.down, 1)])
    terms = []
    for name, tensor in dialect.to_canonical({stored: product}, file).items():
        is_reordered = tensor is not product
        terms.append(Term(name, tensor if is_reordered else None, pair, is_plain_lora))
    return terms


def _derived_terms(
    change: Derived, adapter: Adapter, base: Checkpoint, dialect: Dialect
) -> list[Term]:
    """The terms for a change that is computed from the base's own matrix."""
    name = dialect.canonical_name(change.name)
    file = adapter.name
    if name in UNUSED:
        return []
    if name not in base.tensors or base.tensors[name].ndim < 2:
        raise _no_such_tensor(file, name, base)
    matrix = adapter.changes.whole.get(change.name)  # the adapter may bring its own
    if matrix is None or matrix.ndim != 2 or matrix.dtype.decoder is None:
        (matrix,) = dialect.to_stored({name: base.tensors[name]}).values()
    try:
        made = change.make(matrix)
    except ValueError:
        raise FileError(
            f"{file} fits another shape of model: its {change.stored:.100} does not fit the "
            f"{list(matrix.shape)} of {name} in {_describe(base)}. Use an adapter that was "
            "trained on this model, with its config if it has one.",
            reason="wrong-model",
            file=file,
        ) from None
    if isinstance(made, Pair):
        return _pair_terms(change.name, made, dialect, file, is_plain_lora=False)
    unscaled = Pair(Tensor.zeros((1, 1)), Tensor.zeros((1, 1)), alpha=1)
    tensors = dialect.to_canonical({change.name: made}, file)
    return [Term(name, tensor, unscaled, is_plain_lora=False) for name, tensor in tensors.items()]


def _fit_terms(
    terms: list[Term], base: Checkpoint, dialect: Dialect, file: str
) -> tuple[list[Term], list[str]]:
    spec = base.spec
    shapes = state_shapes(spec) | {name: tensor.shape for name, tensor in base.tensors.items()}
    terms = [term for term in terms if term.name not in UNUSED]
    if spec.version.startswith("5"):
        terms = [_fit_rwkv5_term(term, base, dialect) for term in terms]
    unknown = [term for term in terms if term.name not in shapes]
    if len(unknown) == len(terms):
        seen = some_of(term.name for term in terms[:3]) or "no tensors"
        raise _wrong_model(file, f"matches nothing in {_describe(base)}: it holds {seen}")

    fitted = []
    for term in terms:
        if term.name in shapes:
            fitted.append(_reshaped(_fit_table_term(term, base), shapes[term.name], file, base))
        elif term.pair or split_name(term.name) or ".layers." in term.name or "lora" in term.name:
            raise _no_such_tensor(file, term.name, base)
    trained = [term.name for term in unknown if not _is_counter(term)]
    if trained:
        raise FileError(
            f"{file} holds tensors that {_describe(base)} has no place for: {some_of(trained)}. "
            "Without them it would not do what it was trained to do, so it is not applied."
        )
    for part in STATE_PARTS:
        layers = [term for term in fitted if term.name.endswith(part)]
        if 0 < len(layers) < spec.layers:
            raise _wrong_model(file, f"has a tuned state for only some layers of {_describe(base)}")
    return fitted, [term.name for term in unknown]


def _is_counter(term: Term) -> bool:
    return term.tensor is not None and term.tensor.size <= 1 and is_bookkeeping(term.name)


def _reshaped(term: Term, shape: Shape, file: str, base: Checkpoint) -> Term:
    """The term in the base's shape, from which a replacement may differ by axes of size 1."""
    differs_by_unit_axes = term.pair is None and squeezed(term.shape) == squeezed(shape)
    if term.shape != shape and not differs_by_unit_axes:
        raise _wrong_model(
            file,
            f"fits another shape of model: it has {list(term.shape)} for {term.name}, where "
            f"{_describe(base)} has {list(shape)}",
        )
    if term.tensor is None:
        return term
    if term.tensor.dtype.decoder is None:
        raise FileError(f"{file} stores {term.name} as {term.tensor.dtype.name}, not as floats.")
    return replace(term, tensor=term.tensor.reshape(shape))


def _fit_table_term(term: Term, base: Checkpoint) -> Term:
    """A term for the embedding or the head, with as many rows as the base now has.

    The head may have lost zero rows that padded it, and another adapter may have added tokens.
    """
    if not term.name.endswith(TOKEN_TABLES) or len(term.shape) != 2:
        return term
    base_rows, width = base.tensors[term.name].shape
    tensor, pair = term.tensor, term.pair
    is_transposed = term.shape[0] == width and term.shape[1] != width
    if term.name == "emb.weight" and pair is not None and is_transposed:
        # Trainers name an embedding's pair as a linear layer's, whose inputs are the tokens.
        pair = replace(pair, up=pair.down.T, down=pair.up.T)
    rows = replace(term, pair=pair).shape[0]

    if term.name == "head.weight" and rows in (base.spec.vocab, base_rows + base.head_padding):
        if tensor is not None:
            tensor = tensor[:base_rows]
        if pair is not None:
            pair = replace(pair, up=pair.up[:base_rows])
    elif pair is not None and tensor is None and rows < base_rows and rows in base.former_rows:
        zeros = Tensor.zeros((base_rows - rows, pair.rank))
        pair = replace(pair, up=concatenate([pair.up, zeros]))
    return replace(term, tensor=tensor, pair=pair)


def _fit_rwkv5_term(term: Term, base: Checkpoint, dialect: Dialect) -> Term:
    """A term for RWKV-5's decay or bonus, in the form that the base has it.

    Before 5.2 each has one value a head, which web-rwkv's current converter repeats for every
    channel. The bonus may also be stored as its logarithm.
    """
    name, tensor, spec = term.name, term.tensor, base.spec
    if tensor is None or not name.endswith((".time_decay", ".time_first", ".time_faaaa")):
        return term
    is_per_head = tensor.size == spec.heads
    # web-rwkv's dialects turn every `time_first` into `time_faaaa`, the logarithm's too.
    may_hide_logarithm = dialect.name == web_rwkv.CURRENT or (
        dialect.name == web_rwkv.OLD and spec.version == "5.0"
    )
    is_hidden_logarithm = name.endswith("time_faaaa") and is_per_head and may_hide_logarithm
    if name.endswith("time_first") or is_hidden_logarithm:
        name = name.replace("time_first", "time_faaaa")
        tensor = tensor.map(np.exp)

    if is_per_head and spec.version == "5.2" and base.dialect == web_rwkv.CURRENT:
        tensor = tensor.strided(0, (spec.heads, spec.head_size), (1, 0))  # repeat, as in the base
    elif spec.version != "5.2" and dialect.name == web_rwkv.CURRENT and tensor.size == spec.width:
        tensor = tensor.strided(0, (spec.heads,), (spec.head_size,))  # undo the repetition
    return Term(name, tensor)


def _describe(base: Checkpoint) -> str:
    spec = base.spec
    return f"this RWKV-{spec.version} of {spec.layers} layers and width {spec.width}"


def _no_such_tensor(file: str, name: str, base: Checkpoint) -> FileError:
    return _wrong_model(file, f"adapts {name:.100}, which {_describe(base)} does not have")


def _wrong_model(file: str, problem: str) -> FileError:
    return FileError(
        f"{file} {problem}. Use an adapter that was trained on this model.",
        reason="wrong-model",
        file=file,
    )
