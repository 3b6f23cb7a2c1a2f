"""The tracer, which turns a model file's maths into a graph of stages.

A kind of stage is a NumPy function marked `@stage`. Called on the symbolic values of a model file
it computes nothing. It records a `Stage`, whose operands are named by the function's parameters
(their roles). The function's body is the reference implementation: NumPy runs it where there are
no kernels, and every kernel is tested against it.

Whatever a model file writes is either applied or refused with a `TraceError`.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import count
from numbers import Real
from typing import Annotated, Any, TypeVar, cast, get_args

from rwkv_web.arrays import Floats
from rwkv_web.models.launch import History, Kernel, Launch
from rwkv_web.models.parameters import Matrix, Memory, Named, TraceError, Vector

T = TypeVar("T")

# A parameter that is annotated `Floats` takes a value, [tokens, width], or a memory.
PerChannel = Annotated[Floats, "vector"]  # takes weights or a number, [width]
PerChannelOrToken = Annotated[Floats, "vector", "value"]  # takes a vector or a value

_serial_numbers = count()


class Input(Enum):
    """An operand that comes with each step."""

    TOKENS = "tokens"
    EMBEDDINGS = "embeddings"  # in place of some of the tokens
    OUTPUTS = "outputs"  # which tokens' results are wanted


@dataclass(frozen=True)
class Fusion:
    """The neighbouring stages that a stage's GPU kernel can do in the same dispatch."""

    after: "Kind"
    # How the kernel expects them to be wired: by an operand's role, the output that it must be.
    links: Mapping[str, str]
    before: "Kind | None" = None
    repeats: bool = False  # `after` may come any number of times, or not at all
    # The kernel can also write out what passes between the stages. One that cannot is not used
    # where a hook or a derivative reads those values.
    stores_intermediates: bool = False


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of stage: its reference implementation, and all that back ends must know of it."""

    reference: Callable[..., Any]
    writes: tuple[str, ...]  # the roles of its outputs
    kernels: tuple[Kernel, ...] = (Kernel(),)
    fusion: Fusion | None = None
    history: History | None = None
    per_head: bool = False  # the reference takes values and vectors as [..., heads, 1, head size]
    cheap: bool = False  # it is scheduled together with the stage that it reads
    # Checks the operands' widths and returns the outputs'. By default all are the same.
    width: Callable[[Mapping[str, Any]], int] | None = None
    derivative_of: "Kind | None" = None

    @property
    def name(self) -> str:
        return self.reference.__name__

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The reference's parameters that take operands, by role, in order."""
        every = inspect.signature(self.reference).parameters
        return {role: each for role, each in every.items() if each.kind != each.KEYWORD_ONLY}

    @cached_property
    def constants(self) -> dict[str, float]:
        """The reference's keyword-only parameters. A derivative has those of its stage."""
        if self.derivative_of:
            return self.derivative_of.constants
        return self.reference.__kwdefaults__ or {}

    @cached_property
    def annotated_roles(self) -> dict[str, set[str]]:
        """For each role, the tags of its `Annotated` type: "vector", "value", both or neither."""
        tags = {}
        for role, parameter in self.parameters.items():
            members = [parameter.annotation, *get_args(parameter.annotation)]  # as in `X | None`
            tags[role] = {tag for each in members for tag in getattr(each, "__metadata__", ())}
        return tags

    def __call__(self, *positional: Any, **named: Any) -> Any:
        """Record a stage, and return the value that it writes or a tuple of them."""
        if len(positional) > len(self.parameters):
            raise TraceError(f"{self.name} takes at most {len(self.parameters)} operands.")
        operands = dict(zip(self.parameters, positional, strict=False))
        repeated = operands.keys() & named.keys()
        if repeated:
            raise TraceError(f"{self.name} was given {min(repeated)} twice.")
        outputs = tuple(_trace(self, operands | named).writes.values())
        return outputs if len(outputs) > 1 else outputs[0]


def stage(*writes: str, **traits: Any) -> Callable[[Callable[..., Any]], Kind]:
    """Mark a function as a kind of stage. `traits` are the other fields of `Kind`.

    A function that has a memory among its operands is called for one token at a time.
    """
    return lambda reference: Kind(reference, writes, **traits)


class Stage:
    """One operation in a model's graph."""

    def __init__(self, kind: Kind, operands: Mapping[str, Any], widths: Mapping[str, int]) -> None:
        """`widths` has the width of each output, by role. Operands that are None are left out."""
        self.kind = kind
        self.serial_number = next(_serial_numbers)
        self.operands = {role: each for role, each in operands.items() if each is not None}
        self.reads = self.of(Value)
        self.writes = {role: Value(width, self) for role, width in widths.items()}

    def of(self, sort: type[T]) -> dict[str, T]:
        """The operands of one type, by role."""
        return {role: each for role, each in self.operands.items() if isinstance(each, sort)}

    @property
    def multiplications(self) -> int:
        """How many weights one token is multiplied by. Taking a table's row counts as none."""
        if not self.reads:
            return 0
        return sum(matrix.rows * matrix.columns for matrix in self.of(Matrix).values())


@dataclass(frozen=True, eq=False)
class Value:
    """A symbolic array, [tokens, width], that one stage writes.

    `+`, `*` and activations become part of that stage where they can, and so cost no kernel.
    """

    width: int
    stage: Stage = field(repr=False)

    __array_ufunc__ = None  # NumPy's numbers then leave their operators to this class

    def __matmul__(self, weight: Named | Matrix) -> "Value":
        matrix = weight.matrix() if isinstance(weight, Named) else weight
        if not isinstance(matrix, Matrix):
            raise TraceError(f"The right side of @ must be weights, not {type(weight).__name__}.")
        return cast(Value, product(replace(matrix, sparse_input=self.sparse), self))

    def __add__(self, other: object) -> "Value":
        return _append("add" if isinstance(other, Value) else "bias", self, other)

    def __mul__(self, other: object) -> "Value":
        if isinstance(other, Value):
            return _append("gate", self, other)
        return cast(Value, pointwise(self, share=other))

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def sparse(self) -> bool:
        """Whether most of it is zero."""
        operands = self.stage.operands
        if "add" in operands:
            return False
        return any(operands[role].sparse for role in ("activation", "gate") if role in operands)


@dataclass(frozen=True)
class Activation:
    """An elementwise function, which works on both arrays and symbolic values."""

    reference: Callable[[Floats], Floats]
    sparse: bool = False  # most of its results are zero

    @property
    def name(self) -> str:
        return self.reference.__name__

    def __call__(self, x: T) -> T:
        if isinstance(x, Value):
            return cast(T, _append("activation", x, self))
        return cast(T, self.reference(cast(Floats, x)))


_TRACED_TYPES = (Value, Matrix, Memory, Activation, Input)  # the operands that are no vectors


def _append(role: str, value: Value, operand: object) -> Value:
    """`value` after one more elementwise operation, which `role` names as `product` does."""
    if operand is None:
        raise TraceError(f"The {role} after {value.stage.kind.name} is None.")
    if isinstance(operand, Value) and operand.stage.serial_number > value.stage.serial_number:
        value, operand = operand, value  # the later stage can read the earlier one's output
    kind, operands = value.stage.kind, value.stage.operands
    if kind is pointwise and role == "add" and operands.keys() == {"x", "share"}:
        return cast(Value, mix(**operands, add=operand))
    if kind in (product, pointwise) and _comes_last(role, value.stage):
        return cast(Value, kind(**operands, **{role: operand}))
    if role == "bias":
        raise TraceError(
            "Weights or a number can be added only directly after a matrix product. "
            f"This follows {kind.name}({', '.join(operands)})."
        )
    return cast(Value, pointwise(value, **{role: operand}))


def _comes_last(role: str, stage: Stage) -> bool:
    """Whether the stage would apply this role after all the operands that it has now."""
    roles = list(stage.kind.parameters)
    return role in roles and stage.operands.keys().isdisjoint(roles[roles.index(role) :])


def _trace(kind: Kind, given: Mapping[str, Any]) -> Stage:
    """A stage on operands as a model file writes them, once they have passed every check."""
    operands = {role: each for role, each in given.items() if each is not None}
    unknown = operands.keys() - kind.parameters.keys()
    if unknown:
        raise TraceError(f"{kind.name} has no operand {min(unknown)}.")
    for role, parameter in kind.parameters.items():
        if role in operands:
            _check_type(kind, role, operands[role])
        elif parameter.default is parameter.empty:
            raise TraceError(f"{kind.name} needs its operand {role}.")

    width = kind.width(operands) if kind.width else common_width(kind.name, operands)
    for role, operand in operands.items():
        if isinstance(operand, Named):
            operands[role] = operand.vector(size=width)
        elif not isinstance(operand, (*_TRACED_TYPES, Vector)):  # a number
            operands[role] = Vector(repr(operand), width, constant=float(operand))
    return Stage(kind, operands, dict.fromkeys(kind.writes, width))


def _check_type(kind: Kind, role: str, operand: object) -> None:
    tags = kind.annotated_roles[role]
    if isinstance(operand, _TRACED_TYPES):
        fits = tags != {"vector"}
    else:
        is_vector = isinstance(operand, Named | Vector) or _is_finite_number(operand)
        fits = is_vector and "vector" in tags
    if not fits:
        raise TraceError(f"{kind.name} cannot take this {type(operand).__name__} as its {role}.")


def _is_finite_number(operand: object) -> bool:
    return isinstance(operand, Real) and not isinstance(operand, bool) and math.isfinite(operand)


def common_width(name: str, operands: Mapping[str, Any], **others: int) -> int:
    """The width that these operands of the stage `name` share, with any `others`."""
    widths = dict(others)
    for role, operand in operands.items():
        if isinstance(operand, Value | Memory):
            widths[role] = operand.width
        elif isinstance(operand, Vector):
            widths[role] = operand.size
    distinct = set(widths.values())
    if len(distinct) != 1:
        listed = ", ".join(f"{role} {width}" for role, width in widths.items())
        raise TraceError(f"The operands of {name} must have one width. They have: {listed}.")
    return distinct.pop()


def _product_width(operands: Mapping[str, Any]) -> int:
    matrix = operands["matrix"]
    name = f"the product with {matrix.name}"
    common_width(name, {"x": operands["x"]}, columns=matrix.columns)
    after_product = {role: each for role, each in operands.items() if role != "x"}
    return common_width(name, after_product, rows=matrix.rows)


# The three stages that the operators of `Value` record.


@stage("out", kernels=(Kernel(Launch.MATRIX),), width=_product_width)
def product(
    matrix: Any,
    x: Floats,
    bias: PerChannel | None = None,
    activation: Activation | None = None,
    gate: Floats | None = None,
    add: Floats | None = None,
) -> Floats:
    """activation(x Wᵀ + bias) ⊙ gate + add, with those operands that are given."""
    out: Floats = matrix.multiply(x)
    if bias is not None:
        out = out + bias
    return cast(Floats, pointwise.reference(out, activation, gate=gate, add=add))


@stage("out")
def pointwise(
    x: Floats,
    activation: Activation | None = None,
    share: PerChannel | None = None,
    gate: Floats | None = None,
    add: Floats | None = None,
) -> Floats:
    """activation(x) ⊙ share ⊙ gate + add, with those operands that are given."""
    out = x if activation is None else activation(x)
    if share is not None:
        out = out * share
    if gate is not None:
        out = out * gate
    if add is not None:
        out = out + add
    return out


@stage("out", kernels=(Kernel(file="pointwise"),), cheap=True)
def mix(x: Floats, share: PerChannel, add: Floats) -> Floats:
    """The interpolation of a token shift."""
    return add + x * share
