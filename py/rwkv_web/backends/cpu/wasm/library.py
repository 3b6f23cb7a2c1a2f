"""The compiled kernels, with a memory and threads of their own."""

import struct
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from rwkv_web.backends.cpu.wasm.heap import Heap, HeapArray
from rwkv_web.backends.cpu.wasm.host import MAX_THREADS, Host, module_path
from rwkv_web.formats.quantisers import LEVELS

VARIANTS = {"relaxed-simd": "WebAssembly relaxed SIMD", "simd": "WebAssembly SIMD"}  # best first

Call = tuple[str, Mapping[str, Any]]  # a kernel's name, and the fields of its struct


class Library:
    def __init__(self, name: str, host: Host) -> None:
        self.name, self.threads, self.heap, self._host = name, host.threads, Heap(host), host
        self.close = weakref.finalize(self, host.call, "close")  # ends the helpers
        self.close.atexit = False
        text = np.empty(host.call("describe"), np.uint8)
        host.read(host.call("description"), text)
        lines = [line.split("=") for line in bytes(text).strip().decode().split("\n")]
        self._entries: dict[str, list[str]] = {name: rest.split(";") for name, rest in lines}
        nf4, sf4 = (self.heap.hold(LEVELS[name]) for name in ("NF4", "SF4"))
        self.call("start", 0, nf4=nf4, sf4=sf4, threads=host.threads)

    def symbol(self, name: str) -> int:
        return int(self._entries[name][0])

    def fields(self, kernel: str) -> dict[str, str]:
        """Each field's C++ type, in order."""
        if kernel not in self._entries:
            raise NotImplementedError(f"wasm/ has no kernel for the stage {kernel}")
        return {name: kind for kind, name in (f.rsplit(" ", 1) for f in self._entries[kernel][1:])}

    def tally(self) -> tuple[float, float]:
        """Multiplications so far: all of them, and those of each loop's busiest thread."""
        every, busiest = (
            HeapArray(self._host, self.symbol(name), (), np.dtype(np.float64)).copy().item()
            for name in ("all_work", "busiest_work")
        )
        return every, busiest

    def record(self, calls: Sequence[Call]) -> Callable[[int], object]:
        """Calls that one call from Python replays, on a number of tokens."""
        structs = [self._struct(kernel, given) for kernel, given in calls]
        words = self.heap.hold(np.frombuffer(b"".join(structs), np.uint8))
        places = words.address + np.cumsum([0, *map(len, structs[:-1])], dtype=np.int64)
        entries = [
            self._struct("call", {"kernel": self.symbol(kernel), "arguments": place})
            for (kernel, _), place in zip(calls, places, strict=True)
        ]
        table = self.heap.hold(np.frombuffer(b"".join(entries), np.uint8))
        run = partial(self._host.call, "run", table.address, len(calls))
        vars(run)["alive"] = self, calls, words, table  # everything that an address points into
        return run

    def call(self, kernel: str, tokens: int, **fields: Any) -> None:
        self.record([(kernel, fields)])(tokens)

    def _struct(self, kernel: str, fields: Mapping[str, Any]) -> bytes:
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
        return struct.pack(layout, *(getattr(word, "address", word) for word in words))


def platform() -> ModuleType:
    return import_module(".browser" if sys.platform == "emscripten" else ".native", __package__)


async def open_library(
    most_threads: int = MAX_THREADS, variants: Sequence[str] = tuple(VARIANTS)
) -> Library | None:
    """None if nothing here runs the kernels, or the package was copied from its source, unbuilt."""
    try:
        hosts = platform()
    except (ImportError, OSError, RuntimeError):  # wasmtime has no build for this system
        return None
    threads = min(most_threads, hosts.usable_threads(), MAX_THREADS)
    for variant in variants:
        if module_path(variant, True).exists() and (
            host := await hosts.open_host(variant, threads)
        ):
            return Library(VARIANTS[variant], host)
    return None
