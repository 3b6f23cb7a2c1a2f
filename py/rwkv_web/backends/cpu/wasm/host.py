"""The interface of what runs the compiled kernels: a browser, or wasmtime in native Python."""

from pathlib import Path
from typing import Protocol

from rwkv_web.arrays import Bytes

PAGE_BYTES = 1 << 16
MAX_PAGES = 1 << 16  # 4 GiB, all that 32-bit addresses reach
FIRST_PAGES = 32  # the module's own data, and the stacks
MAX_THREADS = 16  # memory bandwidth is the limit long before this
STACK_BYTES = 1 << 16


class WasmUnavailableError(Exception):
    """The kernels cannot run here. The message is the cause, as a clause."""


class Host(Protocol):
    """An instance of the module, with its memory and its helper threads."""

    threads: int  # the caller's, and those that help it
    heap_base: int  # the end of the module's own data
    max_pages: int  # that the memory can grow to

    def call(self, name: str, *arguments: int) -> int: ...

    def grow(self, pages: int) -> None:
        """Add pages to the memory, or raise MemoryError."""

    def write(self, address: int, data: Bytes) -> None: ...

    def read(self, address: int, out: Bytes) -> None: ...


def module_path(variant: str, shared: bool) -> Path:
    """The file of one build of the kernels. Threads need the one with a shared memory."""
    name = f"kernels-{variant}-shared.wasm" if shared else f"kernels-{variant}.wasm"
    return Path(__file__).parents[3] / "data" / name


def stack_top(host: Host, thread: int) -> int:
    """Where a helper's stack starts. The stacks follow the module's data, and grow downwards."""
    return host.heap_base + thread * STACK_BYTES
