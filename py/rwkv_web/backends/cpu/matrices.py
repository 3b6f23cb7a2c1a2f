"""Packed matrices on the CPU, and NumPy's products with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import row_slices
from rwkv_web.checkpoint.edits import edited
from rwkv_web.formats.dtypes import F32, DType
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.quantisers import encode
from rwkv_web.models.weights import Recipe

DECODED_BYTES = 1 << 20  # decoded at a time, so that the floats are still in the cache when used


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """A matrix in its stored type. Its methods need `data` to be a NumPy array."""

    data: Any  # bytes [rows, row_bytes]: a NumPy array or a HeapArray
    dtype: DType
    columns: int
    scale: float = 1.0  # a factor that the stored values still lack

    def multiply(self, x: Floats) -> Floats:
        """[tokens, columns] -> [tokens, rows]."""
        out = np.empty((len(x), len(self.data)), np.float32)
        for start, stop in row_slices(len(self.data), 4 * self.columns, DECODED_BYTES):
            out[:, start:stop] = x @ self.take(slice(start, stop)).T
        return out

    def multiply_back(self, d_out: Floats) -> Floats:
        """[tokens, rows] -> [tokens, columns]."""
        out = np.zeros((len(d_out), self.columns), np.float32)
        for start, stop in row_slices(len(self.data), 4 * self.columns, DECODED_BYTES):
            out += d_out[:, start:stop] @ self.take(slice(start, stop))
        return out

    @cached_property
    def cached_floats(self) -> Floats:
        """The floats, decoded once and cached for as long as the matrix is."""
        return self.floats()

    def floats(self) -> Floats:
        """The whole matrix, decoded."""
        out = np.empty((len(self.data), self.columns), np.float32)
        for start, stop in row_slices(len(out), 4 * self.columns, DECODED_BYTES):
            out[start:stop] = self.take(slice(start, stop))
        return out

    def take(self, rows: NDArray[Any] | slice) -> Floats:
        """Some rows, decoded."""
        values = self.dtype.decode(self.data[rows])[:, : self.columns]
        return values if self.scale == 1 else values * np.float32(self.scale)


async def load_matrix(recipe: Recipe) -> PackedMatrix:
    """Read a matrix a slice at a time, merging and quantising it in NumPy."""
    name, rows, columns = recipe.matrix.name, recipe.matrix.rows, recipe.matrix.columns
    tensor = edited(recipe.base, recipe.edits)
    data = np.empty((rows, recipe.dtype.row_bytes(columns)), np.uint8)
    for start, stop in row_slices(rows, 4 * columns):
        if recipe.verbatim:
            data[start:stop] = await tensor.read(start, stop)
            check_finite(data[start:stop], recipe.dtype, name)
        else:
            values = await tensor.floats(start, stop)
            check_finite(values.view(np.uint8), F32, name)
            data[start:stop] = encode(values, recipe.dtype)
    return PackedMatrix(data, recipe.dtype, columns, recipe.scale)
