"""What the cpu back end asks of a set of kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.machine import Machine, Plan
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.weights import Recipe

StepFunction = Callable[[Step], Results]


@dataclass(frozen=True)
class Held:
    """The numbers that a program works on, as its kernels hold them."""

    vectors: Mapping[Vector, Any]
    matrices: Mapping[Matrix, Any]  # packed, or anything with their `multiply` and `take`
    state: Mapping[str, Any]  # each [slots, *memory.shape]


class KernelSet(Protocol):
    name: str
    threads: int

    def hold(self, values: Floats) -> Any:
        """An array that the kernels can reach. It has NumPy's `shape`, `copy` and first index."""

    def max_tokens(self, model: Model) -> int: ...

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix: ...

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        """Rows of a loaded matrix, in its recipe's type and scale."""

    def program(self, model: Model, held: Held) -> StepFunction: ...

    def machine(self, plan: Plan, held: Held, tokens: int) -> Machine: ...

    def close(self) -> None: ...
