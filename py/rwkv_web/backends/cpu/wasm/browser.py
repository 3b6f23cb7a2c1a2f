"""The kernels in a browser, from Pyodide. An isolated page's worker may start more to help."""

import asyncio
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import js
from pyodide.ffi import JsException, to_js

from rwkv_web.arrays import Bytes
from rwkv_web.backends.cpu.wasm.host import FIRST_PAGES, MAX_PAGES, Host, module_path, stack_top


def usable_threads() -> int:
    """Only our own worker can start helpers: see `web/client/threads.ts`."""
    with suppress(ImportError):
        return int(import_module("rwkv_web_threads").usableThreads())
    return 1


async def open_host(variant: str, threads: int) -> Host | None:
    if threads > 1:
        with suppress(JsException):  # a phone may refuse to set 4 GiB of addresses aside
            memory = js.WebAssembly.Memory.new(initial=FIRST_PAGES, maximum=MAX_PAGES, shared=True)
            module = _compiled(variant, shared=True)
            host = BrowserHost(module, memory)
            start = import_module("rwkv_web_threads").startHelper
            helpers = [start(module, memory, n, stack_top(host, n)) for n in range(1, threads)]
            try:
                host.threads += sum(await asyncio.gather(*helpers))
            except asyncio.CancelledError:
                host.call("close")
                raise
            return host
    try:
        module = _compiled(variant, shared=False)
    except JsException:  # the browser lacks these instructions
        return None
    return BrowserHost(module, js.WebAssembly.Memory.new(initial=FIRST_PAGES, maximum=MAX_PAGES))


@cache
def _compiled(variant: str, shared: bool) -> Any:
    return js.WebAssembly.Module.new(to_js(module_path(variant, shared).read_bytes()))


class BrowserHost:
    def __init__(self, module: Any, memory: Any) -> None:
        self._memory, self._buffer, self._view = memory, memory.buffer, js.Uint8Array.new
        exports = js.WebAssembly.Instance.new(module, to_js({"env": {"memory": memory}})).exports
        self._exports = dict(js.Object.entries(exports))
        self.threads, self.heap_base = 1, self._exports["__heap_base"].value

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
