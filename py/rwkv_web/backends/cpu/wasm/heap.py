"""Arrays in the kernels' own memory, which NumPy cannot see into from Pyodide."""

import weakref
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rwkv_web.backends.cpu.wasm.host import FIRST_PAGES, PAGE_BYTES, Host

ALIGNMENT = 64  # a cache line


@dataclass(frozen=True, eq=False)
class HeapArray:
    """An array in the kernels' memory. An index into its first axis gives a view, as in NumPy."""

    host: Host
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    base: "HeapArray | None" = None  # a view keeps its array allocated

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "HeapArray":
        rows = range(len(self))[index]
        row_shape = self.shape[1:]
        if isinstance(rows, int):
            first, shape = rows, row_shape
        else:
            first, shape = rows.start, (len(rows), *row_shape)
        address = self.address + first * prod(row_shape) * self.dtype.itemsize
        return HeapArray(self.host, address, shape, self.dtype, self)

    def __setitem__(self, index: int | slice, values: ArrayLike) -> None:
        part = self[index]
        given = np.asarray(values, self.dtype)
        if given.shape != part.shape:
            given = np.broadcast_to(given, part.shape).copy()
        self.host.write(part.address, given.ravel().view(np.uint8))

    def copy(self) -> NDArray[Any]:
        """The numbers, as a NumPy array."""
        out = np.empty(self.shape, self.dtype)
        self.host.read(self.address, out.ravel().view(np.uint8))
        return out


class Heap:
    """A first-fit allocator. An array's memory is freed when nothing refers to the array."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._pages = FIRST_PAGES
        self._free = [(FIRST_PAGES * PAGE_BYTES, host.max_pages * PAGE_BYTES)]  # starts and ends
        self._dropped: list[tuple[int, int]] = []  # the collector may add one at any moment

    @property
    def nbytes(self) -> int:
        return self._pages * PAGE_BYTES

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> HeapArray:
        # An array never ends the address space, where a pointer to its end would be zero.
        size = (prod(shape) * np.dtype(dtype).itemsize // ALIGNMENT + 1) * ALIGNMENT
        start = self._allocate(size)
        array = HeapArray(self._host, start, shape, np.dtype(dtype))
        weakref.finalize(array, self._dropped.append, (start, start + size))
        return array

    def hold(self, values: NDArray[Any]) -> HeapArray:
        """A copy of a NumPy array."""
        array = self.empty(values.shape, values.dtype)
        array[:] = values
        return array

    def reserve(self, size: int) -> None:
        """Grow to at least this size at once. In a browser, each growth collects garbage."""
        self._grow_to(min(size, self._host.max_pages * PAGE_BYTES))

    def _allocate(self, size: int) -> int:
        self._reclaim()
        for index, (start, end) in enumerate(self._free):
            if start + size <= end:
                self._grow_to(start + size)
                if start + size < end:
                    self._free[index] = (start + size, end)
                else:
                    del self._free[index]
                return start
        raise MemoryError

    def _reclaim(self) -> None:
        """Put the dropped spans back among the free ones, and merge those that touch."""
        if not self._dropped:
            return
        spans = list(self._free)
        while self._dropped:
            spans.append(self._dropped.pop())
        self._free = []
        for start, end in sorted(spans):
            if self._free and self._free[-1][1] == start:
                self._free[-1] = (self._free[-1][0], end)
            else:
                self._free.append((start, end))

    def _grow_to(self, size: int) -> None:
        if size > self.nbytes:
            # Growing is slow, and a page costs nothing until it is written, so take a 16th more.
            pages = min(self._host.max_pages, size // PAGE_BYTES * 17 // 16 + 1)
            self._host.grow(pages - self._pages)
            self._pages = pages
