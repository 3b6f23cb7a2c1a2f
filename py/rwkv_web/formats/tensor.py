"""Lazy tensors. Views cost nothing until they are read, and then read only what they need."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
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
    """`scale` is a factor that the stored values still lack: `floats` applies it, `read` not."""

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
        dtype, kind = (F16, "<f2") if array.dtype == np.float16 else (F32, "<f4")
        data = np.ascontiguousarray(array, kind).reshape(-1).view(np.uint8)
        data.flags.writeable = False

        async def read(start: int, stop: int) -> Bytes:
            return data[start:stop]

        return _over_bytes(read, array.shape, dtype)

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
        """The same tensor, which shows each stretch of values that is read to `observer`."""

        async def fetch(first: int, last: int) -> Bytes:
            data = await self._fetch(first, last)
            await observer(first, last, data.reshape(-1))
            return data

        return Tensor(self.shape, self.dtype, fetch, self.scale)

    async def read(self, start: int = 0, stop: int | None = None) -> Bytes:
        """Rows of axis 0 as stored: [rows, row_bytes], contiguous and perhaps read-only."""
        start, stop, _ = slice(start, stop).indices(self.shape[0] if self.shape else 1)
        rows, row = max(stop - start, 0), self.shape[1:]
        if not rows or not prod(row):
            return np.empty((rows, _bytes_of(row, self.dtype)), np.uint8)
        return (await self._fetch(start * prod(row), stop * prod(row))).reshape(rows, -1)

    async def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        """Rows of axis 0, decoded and scaled: a new array [rows, *shape[1:]]."""
        raw = await self.read(start, stop)
        values = self._decoded(raw).reshape((len(raw), *self.shape[1:]) if self.shape else ())
        if self.scale != 1:
            with np.errstate(all="ignore"):
                values *= self.scale
        return values

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As in NumPy. A quantised tensor whose rows would change becomes F32."""
        sizes = [
            int(size) for part in shape for size in (part if isinstance(part, Sequence) else [part])
        ]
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
        if sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"cannot order the axes of {list(self.shape)} as {list(axes)}")
        shape = tuple(self.shape[axis] for axis in axes)
        return self.strided(0, shape, tuple(prod(self.shape[axis + 1 :]) for axis in axes))

    def strided(self, offset: int, shape: Shape, strides: Shape) -> Tensor:
        """A view as PyTorch describes one: the offset and the strides count values."""
        base = self._unblocked()
        if not prod(shape) or all(
            size == 1 or stride == prod(shape[axis + 1 :])
            for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
        ):
            return base._run(offset, shape)
        row = prod(shape[1:])

        async def fetch(first: int, last: int) -> Bytes:
            start, stop = first // row, -(-last // row)
            out = np.empty((stop - start, *shape[1:]), f"<u{base.dtype.block_bytes}")
            await base._gather(out, offset + start * strides[0], strides)
            return out.reshape(-1)[first - start * row : last - start * row].view(np.uint8)

        return Tensor(shape, base.dtype, fetch, base.scale)

    def __getitem__(self, index: int | slice) -> Tensor:
        if not self.shape:
            raise IndexError("a scalar has no rows")
        rows = range(self.shape[0])[index]
        row = self.shape[1:]
        if isinstance(rows, int):
            return self._run(rows * prod(row), (1, *row)).reshape(row)
        if rows.step != 1:
            raise IndexError("a tensor is sliced without a step")
        return (
            self
            if len(rows) == self.shape[0]
            else self._run(rows.start * prod(row), (len(rows), *row))
        )

    def map(self, function: Callable[[Floats], NDArray[Any]]) -> Tensor:
        """An elementwise function of the scaled values, as F32."""
        base = self._unblocked()

        async def fetch(first: int, last: int) -> Bytes:
            values = await base._run(first, (last - first,)).floats()
            with np.errstate(all="ignore"):
                return np.ascontiguousarray(function(values), "<f4").view(np.uint8)

        return Tensor(self.shape, F32, fetch)

    def widened(self) -> Tensor:
        """The same values as F32, with the scale applied."""
        return self if self.dtype == F32 and self.scale == 1 else self.map(lambda values: values)

    def scaled(self, factor: float) -> Tensor:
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
        cols = self.shape[-1]
        rows = self.dtype.decode(raw.reshape(-1, self.dtype.row_bytes(cols)))
        return np.ascontiguousarray(rows[:, :cols])

    def _run(self, offset: int, shape: Shape) -> Tensor:
        """Consecutive values from `offset` on."""

        async def fetch(first: int, last: int) -> Bytes:
            return await self._fetch(offset + first, offset + last)

        return Tensor(shape, self.dtype, fetch, self.scale)

    def _unblocked(self) -> Tensor:
        """The tensor in a type whose values can be addressed one by one."""
        if self.dtype.block == 1:
            return self
        cols = self.shape[-1]

        async def fetch(first: int, last: int) -> Bytes:
            start, stop = first // cols, -(-last // cols)
            raw = await self._fetch(start * cols, stop * cols)
            values = self._decoded(raw).reshape(-1)
            return values[first - start * cols : last - start * cols].view(np.uint8)

        return Tensor(self.shape, F32, fetch, self.scale)

    async def _gather(self, out: NDArray[Any], offset: int, strides: Shape) -> None:
        """Fill `out` from a strided view, halving it until each chunk spans little of the file."""
        reach = [(size - 1) * stride for size, stride in zip(out.shape, strides, strict=True)]
        if (sum(reach) + 1) * out.itemsize <= GATHER_BYTES:
            span = await self._fetch(offset, offset + sum(reach) + 1)
            steps = [
                s * out.itemsize if n > 1 else 0 for n, s in zip(out.shape, strides, strict=True)
            ]
            out[...] = np.ndarray(out.shape, out.dtype, span, strides=steps)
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
        for part in parts:
            if max(first, 0) < min(last, part.size):
                chunks.append(await part._fetch(max(first, 0), min(last, part.size)))
            first, last = first - part.size, last - part.size
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return Tensor(shape, parts[0].dtype, fetch, parts[0].scale)


def _bytes_of(shape: Shape, dtype: DType) -> int:
    return prod(shape[:-1]) * dtype.row_bytes(shape[-1] if shape else 1)


def _over_bytes(read: Fetch, shape: Shape, dtype: DType) -> Tensor:
    """A tensor over `read(start, stop)`, which counts bytes."""
    if dtype.block > 1 and len(shape) == 1:
        return _over_bytes(read, (1, *shape), dtype).reshape(shape)
    unit = shape[-1] if dtype.block > 1 else 1
    unit_bytes = dtype.row_bytes(unit)

    async def fetch(first: int, last: int) -> Bytes:
        return await read(first // unit * unit_bytes, last // unit * unit_bytes)

    return Tensor(tuple(shape), dtype, fetch)
