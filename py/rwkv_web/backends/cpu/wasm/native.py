"""The kernels' host in wasmtime, which compiles them for this CPU. Calls release the GIL."""

import ctypes
import mmap
import os
import sys
import threading
from functools import cache
from typing import Any

import wasmtime
from wasmtime import _ffi

from rwkv_web.arrays import Bytes
from rwkv_web.backends.cpu.wasm.host import (
    FIRST_PAGES,
    MAX_PAGES,
    PAGE_BYTES,
    Host,
    WasmUnavailableError,
    module_path,
    stack_top,
)
from rwkv_web.errors import OptionError


def usable_threads(wanted: int) -> int:
    """`wanted`, up to RWKV_WEB_THREADS or else the physical cores that this process may use."""
    asked = os.environ.get("RWKV_WEB_THREADS", "").strip()
    if asked:
        if not asked.isdecimal() or not int(asked):
            raise OptionError(f"RWKV_WEB_THREADS is a number from 1 up, not {asked!r:.40}.")
        return min(wanted, int(asked))
    if wanted == 1:
        return 1
    import loky  # slow to import

    return min(wanted, int(loky.cpu_count(only_physical_cores=True)))  # within a container's quota


async def open_host(variant: str, threads: int, pages: int) -> Host:
    """A host with the largest memory, since wasmtime sets 4 GiB aside whatever `pages` is."""
    try:
        return NativeHost(*_compiled(variant), threads)
    except wasmtime.WasmtimeError as error:  # an old processor, or a limit on the address space
        cause = " ".join(str(error).split())
        raise WasmUnavailableError(f"wasmtime could not start them ({cause:.200})") from error


@cache
def _compiled(variant: str) -> tuple[wasmtime.Engine, wasmtime.Module]:
    config = wasmtime.Config()
    config.shared_memory = True
    engine = wasmtime.Engine(config)
    return engine, wasmtime.Module(engine, module_path(variant, shared=True).read_bytes())


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Every token reads all the weights, and on small pages much of that is address translation.

    It is only advice, so a refusal changes nothing.
    """
    if sys.platform == "linux":
        madvise = ctypes.CDLL(None).madvise
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


class _SharedMemory(wasmtime.SharedMemory):
    """A shared memory that can be passed to an instance as an import."""

    def _as_extern(self) -> Any:
        """Works around wasmtime-py, whose version passes a pointer to the pointer."""
        union = _ffi.wasmtime_extern_union(sharedmemory=self.ptr())
        return _ffi.wasmtime_extern_t(_ffi.WASMTIME_EXTERN_SHAREDMEMORY, union)


class NativeHost:
    """The `Host` that runs the kernels in wasmtime.

    Each thread has an instance of the module, and all share one memory.
    """

    max_pages = MAX_PAGES

    def __init__(self, engine: wasmtime.Engine, module: wasmtime.Module, threads: int) -> None:
        kind = wasmtime.MemoryType(wasmtime.Limits(FIRST_PAGES, MAX_PAGES), shared=True)
        self._memory = _SharedMemory(engine, kind)
        self._base = ctypes.addressof(self._memory.data_ptr().contents)  # it never moves
        _ask_for_huge_pages(self._base, MAX_PAGES * PAGE_BYTES)

        def instance() -> tuple[wasmtime.Store, Any]:
            store = wasmtime.Store(engine)
            return store, wasmtime.Instance(store, module, [self._memory]).exports(store)

        self._store, self._exports = instance()
        self.threads = threads
        self.heap_base = self._exports["__heap_base"].value(self._store)
        for thread in range(1, threads):
            store, exports = instance()
            exports["__stack_pointer"].set_value(store, stack_top(self, thread))
            helper = threading.Thread(
                target=exports["help"], name="rwkv-web", args=(store, thread), daemon=True
            )
            helper.start()

    def call(self, name: str, *arguments: int) -> int:
        return self._exports[name](self._store, *arguments) or 0

    def grow(self, pages: int) -> None:
        try:
            self._memory.grow(pages)
        except wasmtime.WasmtimeError:
            raise MemoryError from None

    def write(self, address: int, data: Bytes) -> None:
        ctypes.memmove(self._base + address, data.ctypes.data, data.nbytes)

    def read(self, address: int, out: Bytes) -> None:
        ctypes.memmove(out.ctypes.data, self._base + address, out.nbytes)
