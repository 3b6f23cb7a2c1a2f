"""What a stage refers to: weights by their canonical names, and parts of the recurrent state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint import Checkpoint


@dataclass(frozen=True)
class Vector:
    """A tensor as `size` values. One value per head is repeated across its head."""

    name: str
    size: int
    prepare: Callable[[Floats], Floats] | None = None  # runs once, after adapters


@dataclass(frozen=True)
class Matrix:
    """A tensor, or a part of one, as [rows, columns] = [outputs, inputs]."""

    name: str
    rows: int
    columns: int
    transposed: bool = False  # the tensor is [inputs, outputs], as low-rank factors are
    first_row: int = 0  # in a stack of matrices, counted after transposing
    sparse_input: bool = False  # most of what it multiplies is zero


@dataclass(frozen=True)
class Memory:
    """One array of a sequence's state."""

    name: str
    shape: tuple[int, ...]
    start: tuple[float, ...] = (0.0,)  # before the first token; one value, or one per row

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def blank(self) -> Floats:
        start = np.array(self.start, np.float32)
        return np.repeat(start, self.size // len(start)).reshape(self.shape)


class Named:
    """A place among a checkpoint's names: `att.key` is `blocks.3.att.key`.

    Its use says what it is: a matrix on the right of `@`, and a vector anywhere else.
    """

    def __init__(self, checkpoint: Checkpoint, path: str = "") -> None:
        self.checkpoint, self.path = checkpoint, path

    def __getitem__(self, name: str) -> "Named":
        return Named(self.checkpoint, f"{self.path}.{name}" if self.path else name)

    def __getattr__(self, name: str) -> "Named":
        return self[name]

    def __contains__(self, name: str) -> bool:
        return self[name].path in self.checkpoint.tensors

    def vector(self, prepare: Callable[[Floats], Floats] | None = None, size: int = 0) -> Vector:
        return Vector(self.path, size or self.checkpoint.spec.width, prepare)

    def matrix(self) -> Matrix:
        if "weight" not in self:
            return self.factors(1)[0]
        rows, columns = self.checkpoint.tensors[self.weight.path].shape
        return Matrix(self.weight.path, rows, columns)

    def factors(self, count: int) -> list[Matrix]:
        """Low-rank factors, held as [inputs, count × outputs] or [count, inputs, outputs]."""
        *stacked, columns, outputs = self.checkpoint.tensors[self.path].shape
        rows = outputs if stacked else outputs // count
        return [Matrix(self.path, rows, columns, True, n * rows) for n in range(count)]
