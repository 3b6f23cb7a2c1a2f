"""The compiled kernels, as a shared library that works on NumPy's arrays where they lie.

Kernels are given addresses, which stay right when the heap grows.
"""

import ctypes
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.formats.quantisers import LEVELS

DATA = Path(__file__).parents[3] / "data"
VARIANTS = {"relaxed-simd": "WebAssembly relaxed SIMD", "simd": "WebAssembly SIMD"}  # best first
CALL_WORDS = 16  # `Call` in kernels.cpp

Argument = NDArray[Any] | PackedMatrix | int | float | None
Call = tuple[str, Sequence[Argument]]  # a kernel's name, and the fields of its struct in order


class Library:
    def __init__(self, variant: str) -> None:
        self.name = VARIANTS[variant]
        self._library = ctypes.CDLL(str(_path(variant)))
        self._library.run.restype = self._library.start.restype = None
        self._symbols: dict[str, int] = {}
        levels = np.stack([LEVELS["NF4"], LEVELS["SF4"]])
        self._library.start(ctypes.c_void_p(_address(levels)))

    def record(self, calls: Sequence[Call]) -> "Recording":
        table = np.zeros((len(calls), CALL_WORDS), np.uint32)
        for row, (kernel, arguments) in zip(table, calls, strict=True):
            words = [self._symbol(kernel)]
            for argument in arguments:
                words += self._words(argument)
            row[: len(words)] = words
        return Recording(self._library.run, calls, table)

    def call(self, kernel: str, rows: int, *arguments: Argument) -> None:
        self.record([(kernel, arguments)])(rows)

    def _words(self, argument: Argument) -> list[int]:
        if isinstance(argument, np.ndarray):
            return [_address(argument)]
        if isinstance(argument, PackedMatrix):  # `Matrix` in matrices.h
            data, scale = argument.data, float(argument.scale)
            sizes = [len(data), argument.columns, data.shape[1]]
            return [self._symbol(argument.dtype.name), _address(data), *sizes, *self._words(scale)]
        if isinstance(argument, float):
            return [int.from_bytes(struct.pack("<f", argument), "little")]
        return [argument or 0]

    def _symbol(self, name: str) -> int:
        if name not in self._symbols:
            self._symbols[name] = ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        return self._symbols[name]


class Recording:
    """Calls that are replayed by one call from Python."""

    def __init__(self, run: Any, calls: Sequence[Call], table: NDArray[np.uint32]) -> None:
        self._run, self._count, self._start = run, len(table), ctypes.c_void_p(_address(table))
        self._alive = calls, table  # everything that an address points into

    def __call__(self, rows: int) -> None:
        self._run(self._start, self._count, rows)


@cache
def best_library() -> Library | None:
    """None if the browser has no SIMD, or the package was copied from its source, unbuilt."""
    import js
    from pyodide.ffi import to_js

    for variant in VARIANTS:
        if _path(variant).exists() and js.WebAssembly.validate(to_js(_path(variant).read_bytes())):
            return Library(variant)
    return None


def _path(variant: str) -> Path:
    return DATA / f"kernels-{variant}.wasm"


def _address(array: NDArray[Any]) -> int:
    assert array.flags.c_contiguous
    return array.ctypes.data
