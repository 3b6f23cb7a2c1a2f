"""Arrays in the kernels' own memory, which NumPy cannot see into from Pyodide."""

import weakref
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rwkv_web.backends.cpu.wasm.host import FIRST_PAGES, MAX_PAGES, PAGE_BYTES, Host

ALIGNMENT = 64  # a cache line


@dataclass(frozen=True, eq=False)
class HeapArray:
    """As in NumPy, an index into the first axis gives a view, and `copy` gives the numbers."""

    host: Host
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    base: "HeapArray | None" = None  # a view keeps its array's room taken

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "HeapArray":
        rows, shape = range(len(self))[index], self.shape[1:]
        first, count = (rows, ()) if isinstance(rows, int) else (rows.start, (len(rows),))
        address = self.address + first * prod(shape) * self.dtype.itemsize
        return HeapArray(self.host, address, count + shape, self.dtype, self)

    def __setitem__(self, index: int | slice, values: ArrayLike) -> None:
        part, given = self[index], np.asarray(values, self.dtype)
        if given.shape != part.shape:
            given = np.broadcast_to(given, part.shape).copy()
        self.host.write(part.address, given.ravel().view(np.uint8))

    def copy(self) -> NDArray[Any]:
        out = np.empty(self.shape, self.dtype)
        self.host.read(self.address, out.ravel().view(np.uint8))
        return out


class Heap:
    """Hands out the first room that fits, and takes it back when its array is dropped."""

    def __init__(self, host: Host) -> None:
        self._host, self._pages = host, FIRST_PAGES
        self._free = [(FIRST_PAGES * PAGE_BYTES, MAX_PAGES * PAGE_BYTES)]  # starts and ends
        self._dropped: list[tuple[int, int]] = []  # the collector may add one at any moment

    @property
    def nbytes(self) -> int:
        return self._pages * PAGE_BYTES

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> HeapArray:
        # An array never ends the address space, where a pointer to its end would be zero.
        size = (prod(shape) * np.dtype(dtype).itemsize // ALIGNMENT + 1) * ALIGNMENT
        start = self._take(size)
        array = HeapArray(self._host, start, shape, np.dtype(dtype))
        weakref.finalize(array, self._dropped.append, (start, start + size))
        return array

    def hold(self, values: NDArray[Any]) -> HeapArray:
        array = self.empty(values.shape, values.dtype)
        array[:] = values
        return array

    def _take(self, size: int) -> int:
        if self._dropped:
            spans = self._free + [self._dropped.pop() for _ in range(len(self._dropped))]
            # Where one span ends and the next starts, there is no edge.
            edges = sorted({start for start, _ in spans} ^ {end for _, end in spans})
            self._free = list(zip(edges[::2], edges[1::2], strict=True))
        for index, (start, end) in enumerate(self._free):
            if start + size <= end:
                if start + size > self.nbytes:
                    # Growing is slow, and a page costs nothing until it is written.
                    pages = min(MAX_PAGES, (start + size) // PAGE_BYTES * 17 // 16 + 1)
                    self._host.grow(pages - self._pages)
                    self._pages = pages
                self._free[index : index + 1] = [(start + size, end)] * (start + size < end)
                return start
        raise MemoryError
