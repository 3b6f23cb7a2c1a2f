"""A file that is read a byte range at a time."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError

UNNAMED = "(unnamed file)"  # what bytes and Blobs are called

Progress = Callable[[str, int, int], object]  # stage, done, total


def cut_off(source: "Source", needed: int) -> FileError:
    """The error for a file that ends before byte `needed`."""
    return FileError(
        f"{source.name} is cut off: it ends at byte {source.size:,} but its contents run to byte "
        f"{needed:,}. Download or copy it again.",
        reason="cut-off",
        file=source.name,
    )


class Source(ABC):
    """Bytes with a name and a size. Subclasses supply `_read`."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = size

    async def read(self, offset: int, size: int) -> Bytes:
        """Exactly `size` bytes. The array may be read-only."""
        if offset < 0 or size < 0:
            raise FileError(
                f"{self.name} is damaged: it holds an impossible offset or length.",
                reason="damaged",
                file=self.name,
            )
        if offset + size > self.size:
            raise cut_off(self, offset + size)
        if size == 0:
            return np.empty(0, np.uint8)
        return await self._read(offset, size)

    @abstractmethod
    async def _read(self, offset: int, size: int) -> Bytes:
        """A range that is known to be inside the file and not empty."""

    async def sibling(self, name: str) -> "Source | None":
        """The file of that name in the same folder, where there is a folder to look in."""
        return None

    async def expect_reading(self, progress: Progress | None = None) -> None:  # noqa: B027
        """Most of the file is about to be read. A remote one is downloaded, or read in bulk."""

    def expect_skimming(self) -> None:  # noqa: B027
        """From now on only small parts of the file are wanted, so nothing is fetched ahead."""

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        """Release what the source holds. Closing twice is harmless."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.size})"


@asynccontextmanager
async def reading_through(
    sources: Sequence[Source], progress: Progress | None = None
) -> AsyncIterator[None]:
    """Surrounds one pass over the whole of these files, which stay open afterwards."""
    try:
        for source in sources:
            await source.expect_reading(progress)
        yield
    finally:
        for source in sources:
            source.expect_skimming()


class MemorySource(Source):
    """Bytes in memory. They are not copied."""

    def __init__(self, data: bytes | bytearray | memoryview, name: str = UNNAMED) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self._data.flags.writeable = False
        super().__init__(name, self._data.size)

    async def _read(self, offset: int, size: int) -> Bytes:
        return self._data[offset : offset + size]
