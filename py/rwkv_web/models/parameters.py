"""What a stage refers to: weights by their canonical names, and pieces of the recurrent state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Floats


@dataclass(frozen=True)
class Vector:
    """A tensor as `size` values. One value per head is repeated across its head."""

    name: str
    size: int
    prepare: Callable[[Floats], Floats] | None = None  # runs once, after adapters


@dataclass(frozen=True)
class Affine:
    """The scale and offset of a norm."""

    weight: Vector
    bias: Vector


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
    """One piece of a sequence's state."""

    name: str
    shape: tuple[int, ...]
    start: tuple[float, ...] = (0.0,)  # before the first token; one value, or one per row

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def blank(self) -> Floats:
        start = np.array(self.start, np.float32)
        return np.repeat(start, self.size // len(start)).reshape(self.shape)
