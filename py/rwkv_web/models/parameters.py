"""What a stage refers to: weights by their canonical names, and parts of the recurrent state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint import Checkpoint


class TraceError(TypeError):
    """A model file asks for maths that the stages cannot do as it is written."""


@dataclass(frozen=True)
class Vector:
    """A tensor, or a constant, as `size` numbers. One number per head is repeated across it."""

    name: str
    size: int
    prepare: Callable[[Floats], Floats] | None = None  # runs once, after adapters
    constant: float | None = None  # in place of a tensor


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
    """One array of a sequence's state: [width], [rows, width] or [heads, key, value]."""

    name: str
    shape: tuple[int, ...]
    start: tuple[float, ...] = (0.0,)  # before the first token; one value, or one per row

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many channels it has."""
        if len(self.shape) == 3:
            heads, _, head_size = self.shape
            return heads * head_size
        return self.shape[-1]

    def blank(self) -> Floats:
        """Its contents before the first token."""
        start = np.array(self.start, np.float32)
        return np.repeat(start, self.size // len(start)).reshape(self.shape)


class Named:
    """A path into a checkpoint's tensor names, extended by attribute: `att.key`, `att["w0"]`.

    Its use says what it is: a matrix on the right of `@`, and a vector anywhere else.
    """

    def __init__(self, checkpoint: Checkpoint, path: str = "") -> None:
        self.checkpoint = checkpoint
        self.path = path

    def __getitem__(self, name: str) -> "Named":
        return Named(self.checkpoint, f"{self.path}.{name}" if self.path else name)

    def __getattr__(self, name: str) -> "Named":
        return self[name]

    def __contains__(self, name: str) -> bool:
        return self[name].path in self.checkpoint.tensors

    def vector(self, prepare: Callable[[Floats], Floats] | None = None, size: int = 0) -> Vector:
        """The tensor as `size` numbers: by default, the model's width."""
        spec = self.checkpoint.spec
        size = size or spec.width
        stored = math.prod(self._shape())
        is_per_head = size == spec.width and stored == spec.heads
        if stored != size and not is_per_head:
            raise TraceError(f"{self.path} has {stored} numbers, and is used as {size}.")
        return Vector(self.path, size, prepare)

    def matrix(self) -> Matrix:
        """A linear layer's `weight`, or a bare low-rank factor."""
        if "weight" not in self:
            return self.factors(1)[0]
        rows, columns = self.checkpoint.tensors[self.weight.path].shape
        return Matrix(self.weight.path, rows, columns)

    def factors(self, count: int) -> list[Matrix]:
        """Low-rank factors, stored as [inputs, count × outputs] or [count, inputs, outputs]."""
        *stacked, columns, outputs = self._shape()
        rows = outputs if stacked else outputs // count
        if rows * count != math.prod(stacked) * outputs:
            raise TraceError(f"{self.path} does not divide into {count} matrices.")
        return [
            Matrix(self.path, rows, columns, transposed=True, first_row=index * rows)
            for index in range(count)
        ]

    def _shape(self) -> tuple[int, ...]:
        if self.path not in self.checkpoint.tensors:
            raise TraceError(f"The checkpoint has no tensor {self.path}.")
        return self.checkpoint.tensors[self.path].shape
