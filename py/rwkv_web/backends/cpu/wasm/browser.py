"""The kernels' host in a browser, from Pyodide. On an isolated page, workers help as threads."""

import asyncio
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import js
from pyodide.ffi import JsException, to_js

from rwkv_web.arrays import Bytes
from rwkv_web.backends.cpu.wasm.host import (
    FIRST_PAGES,
    MAX_PAGES,
    Host,
    WasmUnavailableError,
    module_path,
    stack_top,
)


def usable_threads(wanted: int) -> int:
    """How many of those can run. Only our own worker can start helpers: web/client/threads.ts."""
    with suppress(ImportError):
        return min(wanted, int(import_module("rwkv_web_threads").usableThreads()))
    return 1


async def open_host(variant: str, threads: int, pages: int) -> Host:
    """A host whose memory can grow to at least `pages`, with threads if the browser allows."""
    if threads > 1:
        with suppress(JsException):  # a phone may refuse the addresses even so
            return await _threaded_host(variant, threads, pages)
    try:
        module = compiled_module(variant, shared=False)
    except JsException as error:
        raise WasmUnavailableError("this browser has no WebAssembly SIMD") from error
    try:
        memory = js.WebAssembly.Memory.new(initial=FIRST_PAGES, maximum=MAX_PAGES)
    except JsException as error:
        raise WasmUnavailableError(f"the browser refused them a memory ({error})") from error
    return BrowserHost(module, memory, MAX_PAGES)


async def _threaded_host(variant: str, threads: int, pages: int) -> Host:
    # A shared memory sets all of its addresses aside at once, and an iPhone may refuse 4 GiB.
    memory = js.WebAssembly.Memory.new(initial=FIRST_PAGES, maximum=pages, shared=True)
    module = compiled_module(variant, shared=True)
    host = BrowserHost(module, memory, pages)
    await host.start_helpers(threads - 1)
    return host


@cache
def compiled_module(variant: str, shared: bool) -> Any:
    return js.WebAssembly.Module.new(to_js(module_path(variant, shared).read_bytes()))


class BrowserHost:
    """The `Host` that runs the kernels in the browser's own WebAssembly engine."""

    def __init__(self, module: Any, memory: Any, max_pages: int) -> None:
        self._module = module
        self._memory = memory
        self._buffer = memory.buffer
        self._view = js.Uint8Array.new
        exports = js.WebAssembly.Instance.new(module, to_js({"env": {"memory": memory}})).exports
        self._exports = dict(js.Object.entries(exports))
        self.threads = 1
        self.heap_base = self._exports["__heap_base"].value
        self.max_pages = max_pages

    async def start_helpers(self, count: int) -> None:
        """Start workers on the same memory. The kernels do without any that fail to start."""
        start = import_module("rwkv_web_threads").startHelper
        helpers = [
            start(self._module, self._memory, thread, stack_top(self, thread))
            for thread in range(1, count + 1)
        ]
        try:
            self.threads += sum(await asyncio.gather(*helpers))
        except asyncio.CancelledError:
            self.call("close")
            raise

    def call(self, name: str, *arguments: int) -> int:
        return self._exports[name](*arguments) or 0

    def grow(self, pages: int) -> None:
        try:
            self._memory.grow(pages)
        except JsException:
            raise MemoryError from None
        self._buffer = self._memory.buffer

    def write(self, address: int, data: Bytes) -> None:
        self._view(self._buffer, address, data.nbytes).assign(data)

    def read(self, address: int, out: Bytes) -> None:
        self._view(self._buffer, address, out.nbytes).assign_to(out)
