"""The interface of a family of CPU kernels. There are two: WebAssembly's and NumPy's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Capacity, Step
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory, Vector
from rwkv_web.models.weights import Recipe

Action = Callable[[int], object]  # runs some stages, on this many rows


@dataclass(frozen=True)
class Operands:
    """The arrays behind a graph's weights and memories, as one family of kernels holds them."""

    vectors: Mapping[Vector, Any]
    matrices: Mapping[Matrix, Any]  # PackedMatrix, or anything with the methods that stages call
    memories: Mapping[Memory, Any] = field(default_factory=dict)  # each [slots, *memory.shape]


class Workspace(Protocol):
    """The storage of one graph's values, and the kernels that are bound to it."""

    nbytes: int

    def bind(self, stages: Sequence[Stage]) -> Action:
        """One call that runs these stages in order."""

    def describe(self, step: Step) -> None:
        """Take the next step's tokens, and the values that come with it."""

    def read(self, value: Value, rows: int) -> Floats:
        """A copy of a value."""

    def write(self, value: Value, array: Floats) -> None: ...


class KernelSet(Protocol):
    """A family of kernels, with the memory that they work in."""

    name: str
    threads: int
    task_multiplications: int  # the work that a stop request may have to wait for

    def hold(self, values: Floats) -> Any:
        """An array that the kernels can reach, with NumPy's `shape`, `copy` and first index."""

    def inference_tokens(self, model: Model) -> int:
        """The most tokens in one step of inference."""

    def training_tokens(self, model: Model) -> int:
        """The most tokens in one step that is run as tasks."""

    async def load_matrices(
        self, recipes: Sequence[Recipe], on_loaded: Callable[[Recipe, PackedMatrix], object]
    ) -> None:
        """Make these matrices, in order, and report each. It can be cancelled between two."""

    def empty_matrix(self, matrix: Matrix) -> PackedMatrix:
        """An f32 matrix whose `data` is still to be written."""

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        """Rows of a loaded matrix, in its recipe's type and scale."""

    def workspace(self, model: Model, operands: Operands, capacity: Capacity) -> Workspace: ...

    def use_threads(self, count: int) -> None:
        """Work on `count` of `threads` from now on."""

    def close(self) -> None: ...
