"""Lazy tensors. Views cost nothing until they are read, and then read only what they need."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.sources import Source

Shape = tuple[int, ...]

# Gives the stored bytes of values first..last, counted in row-major order.
# A quantised tensor is only asked for whole runs of its last axis.
Fetch = Callable[[int, int], Awaitable[Bytes]]

GATHER_BYTES = 8 << 20  # the most that a strided view reads at once


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor whose values stay in their file, or uncomputed, until they are read.

    `scale` is a factor that the stored values still lack. `floats` applies it, and `read` does not.
    """

    shape: Shape
    dtype: DType
    _fetch: Fetch = field(repr=False)
    scale: float = 1.0
    _transpose_of: Tensor | None = field(default=None, repr=False)

    @staticmethod
    def stored(source: Source, offset: int, shape: Shape, dtype: DType) -> Tensor:
        """Row-major values that start at byte `offset` of a file."""

        async def read(start: int, stop: int) -> Bytes:
            return await source.read(offset + start, stop - start)

        return _over_bytes(read, shape, dtype)

    @staticmethod
    def of(array: NDArray[Any]) -> Tensor:
        """An array in memory. float16 stays F16 and anything else becomes F32."""
        dtype = F16 if array.dtype == np.float16 else F32
        data = np.ascontiguousarray(array, f"<f{dtype.block_bytes}").reshape(-1).view(np.uint8)
        data.flags.writeable = False

        async def read(start: int, stop: int) -> Bytes:
            return data[start:stop]

        return _over_bytes(read, array.shape, dtype)

    @staticmethod
    def zeros(shape: Shape) -> Tensor:
        """F32 zeros, which take no memory until they are read."""
        return Tensor.of(np.zeros(1)).strided(0, shape, (0,) * len(shape))

    @staticmethod
    def computed(shape: Shape, compute_rows: Callable[[int, int], Awaitable[Floats]]) -> Tensor:
        """An F32 tensor whose rows come from `compute_rows(start, stop)` when they are read."""
        row_size = prod(shape[1:])

        async def fetch(first: int, last: int) -> Bytes:
            start, stop = rows_covering(first, last, row_size)
            rows = np.ascontiguousarray(await compute_rows(start, stop), np.float32)
            return _wanted_bytes(rows, first - start * row_size, last - first)

        return Tensor(shape, F32, fetch)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return _bytes_of(self.shape, self.dtype)

    @property
    def is_transpose(self) -> bool:
        """Whether `.T` is the tensor as it is stored."""
        return self._transpose_of is not None

    def observed(self, observer: Callable[[int, int, Bytes], Awaitable[None]]) -> Tensor:
        """The same tensor, which calls `observer(first, last, data)` after each read."""

        async def fetch(first: int, last: int) -> Bytes:
            data = await self._fetch(first, last)
            await observer(first, last, data.reshape(-1))
            return data

        return Tensor(self.shape, self.dtype, fetch, self.scale)

    async def read(self, start: int = 0, stop: int | None = None) -> Bytes:
        """Rows of axis 0 as stored: [rows, row_bytes], contiguous and perhaps read-only."""
        start, stop, _ = slice(start, stop).indices(self.shape[0] if self.shape else 1)
        rows = max(stop - start, 0)
        row_size = prod(self.shape[1:])
        if rows == 0 or row_size == 0:
            return np.empty((rows, _bytes_of(self.shape[1:], self.dtype)), np.uint8)
        data = await self._fetch(start * row_size, stop * row_size)
        return data.reshape(rows, -1)

    async def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        """Rows of axis 0, decoded and scaled: a new array [rows, *shape[1:]]."""
        raw = await self.read(start, stop)
        shape = (len(raw), *self.shape[1:]) if self.shape else ()
        values = self._decoded(raw).reshape(shape)
        if self.scale != 1:
            with np.errstate(all="ignore"):
                values *= self.scale
        return values

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As in NumPy. A quantised tensor whose rows would change becomes F32."""
        sizes: list[int] = []
        for part in shape:
            if isinstance(part, Sequence):
                sizes += [int(size) for size in part]
            else:
                sizes.append(int(part))
        known = prod(size for size in sizes if size != -1)
        if -1 in sizes and known:
            sizes[sizes.index(-1)] = self.size // known
        if prod(sizes) != self.size or any(size < 0 for size in sizes):
            raise ValueError(f"cannot reshape {list(self.shape)} to {sizes}")
        if tuple(sizes) == self.shape:
            return self
        keeps_rows = len(sizes) > 1 and tuple(sizes[-1:]) == self.shape[-1:]
        base = self if keeps_rows else self._unblocked()
        return Tensor(tuple(sizes), base.dtype, base._fetch, base.scale)

    @property
    def T(self) -> Tensor:
        """The last two axes swapped. A quantised tensor becomes F32, but `.T.T` is the original."""
        if self._transpose_of is not None:
            return self._transpose_of
        if self.ndim < 2:
            return self
        swapped = self.permute(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)
        return replace(swapped, _transpose_of=self)

    def permute(self, *axes: int) -> Tensor:
        """The same values with the axes in this order."""
        if sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"cannot order the axes of {list(self.shape)} as {list(axes)}")
        shape = tuple(self.shape[axis] for axis in axes)
        strides = row_major_strides(self.shape)
        return self.strided(0, shape, tuple(strides[axis] for axis in axes))

    def strided(self, offset: int, shape: Shape, strides: Shape) -> Tensor:
        """A view as PyTorch describes one: the offset and the strides count values."""
        base = self._unblocked()
        if _is_contiguous(shape, strides):
            return base._consecutive(offset, shape)
        row_size = prod(shape[1:])

        async def fetch(first: int, last: int) -> Bytes:
            start, stop = rows_covering(first, last, row_size)
            out = np.empty((stop - start, *shape[1:]), f"<u{base.dtype.block_bytes}")
            await base._gather(out, offset + start * strides[0], strides)
            return _wanted_bytes(out, first - start * row_size, last - first)

        return Tensor(shape, base.dtype, fetch, base.scale)

    def __getitem__(self, index: int | slice) -> Tensor:
        if not self.shape:
            raise IndexError("a scalar has no rows")
        rows = range(self.shape[0])[index]
        row_shape = self.shape[1:]
        if isinstance(rows, int):
            return self._consecutive(rows * prod(row_shape), (1, *row_shape)).reshape(row_shape)
        if rows.step != 1:
            raise IndexError("a tensor is sliced without a step")
        if len(rows) == self.shape[0]:
            return self
        return self._consecutive(rows.start * prod(row_shape), (len(rows), *row_shape))

    def map(self, function: Callable[[Floats], NDArray[Any]]) -> Tensor:
        """An elementwise function of the scaled values, as F32."""
        base = self._unblocked()

        async def fetch(first: int, last: int) -> Bytes:
            values = await base._consecutive(first, (last - first,)).floats()
            with np.errstate(all="ignore"):
                return np.ascontiguousarray(function(values), "<f4").view(np.uint8)

        return Tensor(self.shape, F32, fetch)

    def widened(self) -> Tensor:
        """The same values as F32, with the scale applied."""
        if self.dtype == F32 and self.scale == 1:
            return self
        return self.map(lambda values: values)

    def scaled(self, factor: float) -> Tensor:
        """The values times `factor`, in the same stored bytes."""
        return Tensor(self.shape, self.dtype, self._fetch, self.scale * factor)

    def view(self, dtype: DType, shape: Shape) -> Tensor:
        """A tensor of single bytes seen as another type, such as blocks kept in a U8 tensor."""
        if self.dtype.block_bytes != 1 or _bytes_of(shape, dtype) != self.nbytes:
            raise ValueError(f"{self} does not hold {dtype.name} {list(shape)}")
        return _over_bytes(self._fetch, shape, dtype)

    def _decoded(self, raw: Bytes) -> Floats:
        """Whole rows, less the padding that may fill the last block of each."""
        if self.dtype.block == 1:
            return self.dtype.decode(raw)
        columns = self.shape[-1]
        rows = self.dtype.decode(raw.reshape(-1, self.dtype.row_bytes(columns)))
        return np.ascontiguousarray(rows[:, :columns])

    def _consecutive(self, offset: int, shape: Shape) -> Tensor:
        """Consecutive values from `offset` on."""

        async def fetch(first: int, last: int) -> Bytes:
            return await self._fetch(offset + first, offset + last)

        return Tensor(shape, self.dtype, fetch, self.scale)

    def _unblocked(self) -> Tensor:
        """The tensor in a type whose values can be addressed one by one."""
        if self.dtype.block == 1:
            return self
        columns = self.shape[-1]

        async def fetch(first: int, last: int) -> Bytes:
            start, stop = rows_covering(first, last, columns)
            raw = await self._fetch(start * columns, stop * columns)
            return _wanted_bytes(self._decoded(raw), first - start * columns, last - first)

        return Tensor(self.shape, F32, fetch, self.scale)

    async def _gather(self, out: NDArray[Any], offset: int, strides: Shape) -> None:
        """Fill `out` from a strided view, halving it until each chunk spans little of the file."""
        # How many values lie between the first and the last index of each axis.
        reach = [(size - 1) * stride for size, stride in zip(out.shape, strides, strict=True)]
        if (sum(reach) + 1) * out.itemsize <= GATHER_BYTES:
            span = await self._fetch(offset, offset + sum(reach) + 1)
            # An axis of one value may have any stride, even one too large for NumPy.
            byte_strides = [
                stride * out.itemsize if size > 1 else 0
                for size, stride in zip(out.shape, strides, strict=True)
            ]
            out[...] = np.ndarray(out.shape, out.dtype, span, strides=byte_strides)
            return
        axis = reach.index(max(reach))
        half = out.shape[axis] // 2
        low, high = np.split(out, [half], axis)
        await self._gather(low, offset, strides)
        await self._gather(high, offset + half * strides[axis], strides)


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Tensors joined along axis 0. Parts that differ in type or scale give F32."""
    if not parts or any(not part.shape or part.shape[1:] != parts[0].shape[1:] for part in parts):
        raise ValueError(f"cannot join {[list(part.shape) for part in parts]}")
    if len({(part.dtype, part.scale) for part in parts}) > 1:
        parts = [part.widened() for part in parts]

    async def fetch(first: int, last: int) -> Bytes:
        chunks = []
        part_offset = 0
        for part in parts:
            start = max(first - part_offset, 0)
            stop = min(last - part_offset, part.size)
            if start < stop:
                chunks.append(await part._fetch(start, stop))
            part_offset += part.size
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return Tensor(shape, parts[0].dtype, fetch, parts[0].scale)


def rows_covering(first: int, last: int, row_size: int) -> tuple[int, int]:
    """The range of whole rows that holds the values first..last."""
    return first // row_size, ceil(last / row_size)


def row_major_strides(shape: Shape) -> Shape:
    """How many values lie between neighbours along each axis of a contiguous tensor."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def squeezed(shape: Shape) -> Shape:
    """The shape without its axes of size 1."""
    return tuple(size for size in shape if size != 1)


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    if prod(shape) == 0:
        return True
    axes = zip(shape, strides, row_major_strides(shape), strict=True)
    return all(size == 1 or stride == expected for size, stride, expected in axes)


def _wanted_bytes(rows: NDArray[Any], skipped: int, count: int) -> Bytes:
    """The bytes of `count` values of whole rows, after the first `skipped`."""
    return rows.reshape(-1)[skipped : skipped + count].view(np.uint8)


def _bytes_of(shape: Shape, dtype: DType) -> int:
    columns = shape[-1] if shape else 1
    return prod(shape[:-1]) * dtype.row_bytes(columns)


def _over_bytes(read: Fetch, shape: Shape, dtype: DType) -> Tensor:
    """A tensor over `read(start, stop)`, which counts bytes."""
    if dtype.block > 1 and len(shape) == 1:
        return _over_bytes(read, (1, *shape), dtype).reshape(shape)
    # Ranges are asked for in whole units: rows if the type has blocks, and otherwise values.
    unit = shape[-1] if dtype.block > 1 else 1
    unit_bytes = dtype.row_bytes(unit)

    async def fetch(first: int, last: int) -> Bytes:
        return await read(first // unit * unit_bytes, last // unit * unit_bytes)

    return Tensor(tuple(shape), dtype, fetch)
