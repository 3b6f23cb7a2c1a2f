"""How a model file's maths becomes stages.

A kind of stage is a NumPy function. Called on the values of a model file, it computes nothing: it
notes a stage, whose operands are named by the function's parameters. The function itself is then
the stage's twin: what the cpu back end falls back on, and what every kernel is tested against.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import count
from typing import Any, TypeVar

from rwkv_web.arrays import Floats
from rwkv_web.models.parameters import Matrix, Named

T = TypeVar("T")
_serials = count()


class Input(Enum):
    """Operands that the step supplies."""

    TOKENS = "tokens"
    EMBEDDINGS = "embeddings"  # in place of some of the tokens
    OUTPUTS = "outputs"  # which tokens' results are wanted


@dataclass(frozen=True)
class Kind:
    twin: Callable[..., Any]
    writes: tuple[str, ...]
    per_head: bool = False  # the twin takes values and vectors as rows, [..., heads, 1, size]
    rides: bool = False  # it is cheap, and goes along with the stage that it reads

    @property
    def name(self) -> str:
        return self.twin.__name__

    @property
    def roles(self) -> tuple[str, ...]:
        code = self.twin.__code__
        return code.co_varnames[: code.co_argcount]

    @property
    def constants(self) -> dict[str, float]:
        return self.twin.__kwdefaults__ or {}

    def __call__(self, *operands: Any, **named: Any) -> Any:
        """The value that the new stage writes, or a tuple of them."""
        given = dict(zip(self.roles, operands, strict=False)) | named
        values = tuple(Stage(self, given).writes.values())
        return values if len(values) > 1 else values[0]


def stage(*writes: str, **traits: bool) -> Callable[[Callable[..., Any]], Kind]:
    """A twin that has a `Memory` among its operands is called a token at a time."""
    return lambda twin: Kind(twin, writes, **traits)


class Stage:
    def __init__(self, kind: Kind, given: dict[str, Any]) -> None:
        self.kind, self.serial = kind, next(_serials)
        self.operands = {role: each for role, each in given.items() if each is not None}
        self.reads = self.of(Value)
        widths = [value.width for value in self.reads.values()]
        for matrix in self.of(Matrix).values():  # it is multiplied, or else a row is taken
            widths = [matrix.rows if widths else matrix.columns]
        for role, named in self.of(Named).items():
            self.operands[role] = named.vector(size=widths[0])
        self.writes = {role: Value(widths[0], self) for role in kind.writes}

    def of(self, sort: type[T]) -> dict[str, T]:
        """The operands of one sort, by role."""
        return {role: each for role, each in self.operands.items() if isinstance(each, sort)}

    @property
    def multiplications(self) -> int:
        return sum(m.rows * m.columns for m in self.of(Matrix).values()) if self.reads else 0

    def ending_with(self, role: str, operand: object) -> "Value | None":
        """The same with one more operand, if the twin applies that after all that it has."""
        roles = self.kind.roles
        if role not in roles or self.operands.keys() & roles[roles.index(role) :]:
            return None
        value: Value = self.kind(**self.operands, **{role: operand})
        return value


@dataclass(frozen=True, eq=False)
class Value:
    """[tokens, width], written by one stage. `+` and `*` fold into the end of that stage."""

    width: int
    stage: Stage = field(repr=False)

    def __matmul__(self, weight: Named | Matrix) -> "Value":
        matrix = weight.matrix() if isinstance(weight, Named) else weight
        value: Value = product(replace(matrix, sparse_input=self.sparse), self)
        return value

    def __add__(self, other: object) -> "Value":
        return _folded("add" if isinstance(other, Value) else "bias", self, other)

    def __mul__(self, other: object) -> "Value":
        value: Value = (
            _folded("gate", self, other) if isinstance(other, Value) else mix(self, other)
        )
        return value

    __radd__ = __add__

    @property
    def sparse(self) -> bool:
        """Whether most of it is zero."""
        ending = [self.stage.operands.get(role) for role in ("activation", "gate")]
        return "add" not in self.stage.operands and any(each and each.sparse for each in ending)


@dataclass(frozen=True)
class Activation:
    """A function of arrays, which on a value ends the product that wrote it."""

    twin: Callable[[Floats], Floats]
    sparse: bool = False

    @property
    def name(self) -> str:
        return self.twin.__name__

    def __call__(self, x: T) -> T:
        result: Any = _folded("activation", x, self) if isinstance(x, Value) else self.twin(x)  # type: ignore[arg-type]
        return result  # type: ignore[no-any-return]


def _folded(role: str, value: Value, other: object) -> Value:
    if isinstance(other, Value) and other.stage.serial > value.stage.serial:
        value, other = other, value
    if folded := value.stage.ending_with(role, other):
        return folded
    raise NotImplementedError(f"this {value.stage.kind.name} cannot end with a further {role}")


@stage("out")
def product(
    matrix: Any,
    x: Floats,
    bias: Floats | None = None,
    activation: Activation | None = None,
    gate: Floats | None = None,
    add: Floats | None = None,
) -> Floats:
    out: Floats = matrix.multiply(x)
    out = out if bias is None else out + bias
    out = out if activation is None else activation(out)
    out = out if gate is None else out * gate
    return out if add is None else out + add


@stage("out", rides=True)
def mix(x: Floats, share: Floats, add: Floats) -> Floats:
    return add + x * share
