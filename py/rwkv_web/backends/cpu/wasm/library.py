"""The compiled kernels as a library, with a memory and threads of its own."""

import struct
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np

from rwkv_web.backends.cpu.wasm.heap import Heap, HeapArray
from rwkv_web.backends.cpu.wasm.host import (
    MAX_PAGES,
    MAX_THREADS,
    PAGE_BYTES,
    Host,
    WasmUnavailableError,
    module_path,
)
from rwkv_web.formats.quantisers import LEVELS
from rwkv_web.models.rwkv7 import DECAY_SCALE

VARIANTS = {"relaxed-simd": "WebAssembly relaxed SIMD", "simd": "WebAssembly SIMD"}  # best first

Call = tuple[str, Mapping[str, Any]]  # a kernel's name, and the fields of its struct


@dataclass(frozen=True)
class Recording:
    """A list of kernel calls in the module's memory, which one call from Python replays."""

    host: Host
    address: int
    count: int
    referents: object  # everything that the calls point into, which must outlive them

    def __call__(self, rows: int) -> None:
        self.host.call("run", self.address, self.count, rows)


class Library:
    """One instance of the module. It describes its own kernels: see wasm/description.h."""

    def __init__(self, name: str, host: Host) -> None:
        self.name = name
        self.threads = host.threads
        self.heap = Heap(host)
        self.close = weakref.finalize(self, host.call, "close")  # ends the helper threads
        self.close.atexit = False
        self._host = host
        self._symbols: dict[str, int] = {}
        self._structs: dict[str, dict[str, str]] = {}
        self._read_description()
        self.call(
            "start",
            0,
            nf4=self.heap.hold(LEVELS["NF4"]),
            sf4=self.heap.hold(LEVELS["SF4"]),
            decay_scale=DECAY_SCALE,
            threads=host.threads,
        )

    def _read_description(self) -> None:
        """Each line is `name=number`, and for a kernel `;type field` for each field."""
        text = np.empty(self._host.call("describe"), np.uint8)
        self._host.read(self._host.call("description"), text)
        for line in bytes(text).decode().strip().splitlines():
            name, definition = line.split("=")
            number, *declarations = definition.split(";")
            self._symbols[name] = int(number)
            pairs = (declaration.rsplit(" ", 1) for declaration in declarations)
            self._structs[name] = {field: c_type for c_type, field in pairs}

    def use_threads(self, count: int) -> None:
        """Have only `count` of the threads work from now on. The others sleep."""
        self._host.call("use_threads", count)

    def symbol(self, name: str) -> int:
        """The address or the number that the module lists under this name."""
        if name not in self._symbols:
            raise NotImplementedError(f"wasm/kernels.cpp does not list {name}")
        return self._symbols[name]

    def fields(self, kernel: str) -> dict[str, str]:
        """The C++ type of each field of a kernel's struct, in order."""
        if kernel not in self._structs:
            raise NotImplementedError(f"wasm/ has no kernel for the stage {kernel}")
        return self._structs[kernel]

    def history_floats(self, tokens: int, head_size: int) -> int:
        """The scratch space that each thread needs for a recurrence's derivative."""
        return self._host.call("history_floats", tokens, head_size)

    def tally(self) -> tuple[float, float]:
        """Multiplications so far: all of them, and those of each loop's busiest thread."""

        def read(name: str) -> float:
            counter = HeapArray(self._host, self.symbol(name), (), np.dtype(np.float64))
            return float(counter.copy())

        return read("all_work"), read("busiest_work")

    def record(self, calls: Sequence[Call]) -> Recording:
        structs = [self._pack(kernel, fields) for kernel, fields in calls]
        arguments = self._hold_bytes(structs)
        addresses = accumulate(map(len, structs[:-1]), initial=arguments.address)
        entries = [
            self._pack("call", {"kernel": self.symbol(kernel), "arguments": address})
            for (kernel, _), address in zip(calls, addresses, strict=True)
        ]
        table = self._hold_bytes(entries)
        return Recording(self._host, table.address, len(calls), (self, calls, arguments, table))

    def call(self, kernel: str, rows: int, **fields: Any) -> None:
        """Run one kernel, once."""
        self.record([(kernel, fields)])(rows)

    def _hold_bytes(self, parts: list[bytes]) -> HeapArray:
        return self.heap.hold(np.frombuffer(b"".join(parts), np.uint8))

    def _pack(self, kernel: str, fields: Mapping[str, Any]) -> bytes:
        """A kernel's struct as bytes. Fields that are left out are null."""
        c_types = self.fields(kernel)
        given = dict(fields)
        if "matrix" in given:  # `Matrix` of wasm/matrices.h
            matrix = given.pop("matrix")
            given["type"] = self.symbol(matrix.dtype.name)
            given["weights"] = matrix.data
            given["rows"], given["row_bytes"] = matrix.data.shape
            given["columns"] = matrix.columns
            given["scale"] = matrix.scale
        unknown = given.keys() - c_types.keys()
        if unknown:
            raise NotImplementedError(f"The kernel {kernel} in wasm/ has no field {min(unknown)}")
        words = [given.get(name, 0) for name in c_types]
        words = [word.address if isinstance(word, HeapArray) else word for word in words]
        layout = "".join("f" if c_type == "float" else "I" for c_type in c_types.values())
        return struct.pack(layout, *words)


def platform() -> ModuleType:
    """The module that makes hosts here: `browser` or `native`."""
    return import_module(".browser" if sys.platform == "emscripten" else ".native", __package__)


async def open_library(
    most_threads: int = MAX_THREADS,
    memory_bytes: int = MAX_PAGES * PAGE_BYTES,
    variants: Sequence[str] = tuple(VARIANTS),
) -> Library:
    """The first variant that runs here, with a memory that can grow to at least `memory_bytes`.

    Raises WasmUnavailableError, with the last variant's cause, if none does.
    """
    try:
        hosts = platform()
    except (ImportError, OSError, RuntimeError) as error:
        raise WasmUnavailableError(f"wasmtime cannot be imported ({error})") from error
    threads = hosts.usable_threads(min(most_threads, MAX_THREADS))
    pages = min(MAX_PAGES, memory_bytes // PAGE_BYTES + 1)
    failure = WasmUnavailableError("this copy of the package has none: run npm run build")
    for variant in variants:
        if module_path(variant, shared=True).exists():
            try:
                return Library(VARIANTS[variant], await hosts.open_host(variant, threads, pages))
            except WasmUnavailableError as error:
                failure = error
    raise failure
