"""The compiled kernels, as a shared library that works on NumPy's arrays where they lie.

Kernels are given addresses, which stay right when the heap grows.
"""

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.formats.quantisers import LEVELS

DATA = Path(__file__).parents[3] / "data"
VARIANTS = {"relaxed-simd": "WebAssembly relaxed SIMD", "simd": "WebAssembly SIMD"}  # best first

Call = tuple[str, Mapping[str, Any]]  # a kernel's name, and the fields of its struct


class Library:
    def __init__(self, variant: str) -> None:
        self.name, self._code = VARIANTS[variant], ctypes.CDLL(str(_path(variant)))
        self._code.run.restype = self._code.start.restype = None
        self._code.describe.restype = ctypes.c_char_p
        lines = [line.split("=") for line in self._code.describe().decode().strip().split("\n")]
        self._entries: dict[str, list[str]] = {name: rest.split(";") for name, rest in lines}
        levels = np.stack([LEVELS["NF4"], LEVELS["SF4"]])
        self._code.start(ctypes.c_void_p(_address(levels)))

    def symbol(self, name: str) -> int:
        return int(self._entries[name][0])

    def fields(self, kernel: str) -> dict[str, str]:
        """Each field's C++ type, in order."""
        if kernel not in self._entries:
            raise NotImplementedError(f"wasm/ has no kernel for the stage {kernel}")
        return {name: kind for kind, name in (f.rsplit(" ", 1) for f in self._entries[kernel][1:])}

    def record(self, calls: Sequence[Call]) -> Callable[[int], None]:
        """Calls that one call from Python replays, on a number of tokens."""
        structs = [(self.symbol(kernel), self._struct(kernel, given)) for kernel, given in calls]
        table = np.array([(kernel, _address(words)) for kernel, words in structs], np.uint32)
        run = partial(self._code.run, ctypes.c_void_p(_address(table)), len(table))
        vars(run)["alive"] = calls, structs, table  # everything that an address points into
        return run

    def call(self, kernel: str, tokens: int, **fields: Any) -> None:
        self.record([(kernel, fields)])(tokens)

    def _struct(self, kernel: str, fields: Mapping[str, Any]) -> Bytes:
        """Fields that are left out are null."""
        given, kinds = dict(fields), self.fields(kernel)
        if "weights" in kinds:
            matrix = given.pop("matrix")
            given |= {"type": self.symbol(matrix.dtype.name), "weights": matrix.data}
            given |= {"rows": len(matrix.data), "row_bytes": matrix.data.shape[1]}
            given |= {"columns": matrix.columns, "scale": matrix.scale}
        words = [given.pop(name, 0) for name in kinds]
        assert not given, f"{kernel} takes no {list(given)}"
        layout = "".join("f" if kind == "float" else "I" for kind in kinds.values())
        words = [_address(word) if isinstance(word, np.ndarray) else word or 0 for word in words]
        return np.frombuffer(struct.pack(layout, *words), np.uint8)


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
