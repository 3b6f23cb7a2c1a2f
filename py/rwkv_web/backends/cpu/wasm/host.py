"""What runs the compiled kernels: a browser, or wasmtime in native Python."""

from pathlib import Path
from typing import Protocol

from rwkv_web.arrays import Bytes

PAGE_BYTES, MAX_PAGES = 1 << 16, 1 << 16
MAX_THREADS = 16  # memory is the limit long before this
STACK_BYTES = 1 << 16
FIRST_PAGES = 32  # the module's own data, and the stacks


class Host(Protocol):
    threads: int  # the caller's, and those that help it
    heap_base: int  # the end of the module's own data

    def call(self, name: str, *arguments: int) -> int: ...

    def grow(self, pages: int) -> None:
        """Or raise MemoryError."""

    def write(self, address: int, data: Bytes) -> None: ...

    def read(self, address: int, out: Bytes) -> None: ...


def module_path(variant: str, shared: bool) -> Path:
    return Path(__file__).parents[3] / "data" / f"kernels-{variant}{'-shared' * shared}.wasm"


def stack_top(host: Host, thread: int) -> int:
    """The helpers' stacks follow the module's data, and grow downwards."""
    return host.heap_base + thread * STACK_BYTES
