"""A file on a server, or a Blob, as a Source: many reads in few requests and little memory.

A header is read in a few scattered places, which share small blocks. The weights are then read
through a window of large blocks, unless the file holds them in quite another order than a load's.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.sources.source import Progress, Source

SMALL_BLOCK_BYTES = 64 << 10
SMALL_BLOCKS = 64
# More small requests than a header takes, or one large read, show that the weights are being read.
HEADER_REQUESTS = 6
LARGE_READ_BYTES = 1 << 20

LARGE_BLOCK_BYTES = 16 << 20  # a hub takes two requests for each: its redirect, and the bytes
LARGE_BLOCKS = 3
LEFTOVER_BYTES = 32 << 20
READ_ONCE_BYTES = 64 << 10  # a smaller read may well be repeated
# The window is given up when this many blocks, and this share of all, were fetched a second time.
MAX_REFETCHES = 3
MAX_REFETCH_SHARE = 0.2

Fetch = Callable[[range], Awaitable[Source]]


class RangeSource(Source):
    """A file whose bytes come from `fetch`, one request for each call."""

    def __init__(self, name: str, size: int, fetch: Fetch) -> None:
        super().__init__(name, size)
        self._fetch = fetch
        self._small_blocks = _SmallBlocks(size, fetch)
        self._window: _Window | None = None
        self._is_skimming = False
        self._requests = 0  # since skimming began

    @property
    def is_past_header(self) -> bool:
        """Whether it has been read in more places than a header has."""
        return self._requests > HEADER_REQUESTS

    async def _read(self, offset: int, size: int) -> Bytes:
        if self._small_blocks.covers(offset, size):
            return await self._small_blocks.read(offset, size)
        self._requests += 1
        looks_like_weights = size >= LARGE_READ_BYTES or self.is_past_header
        if self._window is None and looks_like_weights and not self._is_skimming:
            self._window = _Window(self.size, self._fetch)
        if self._window and not self._window.is_thrashing:
            return await self._window.read(offset, size)
        if size < SMALL_BLOCK_BYTES:
            return await self._small_blocks.read(offset, size)
        body = await self._fetch(range(offset, offset + size))
        return await body.read(0, size)

    async def expect_reading(self, progress: Progress | None = None) -> None:
        self._is_skimming = False

    def expect_skimming(self) -> None:
        self._is_skimming = True
        self._requests = 0
        self._window = None

    def close(self) -> None:
        self._small_blocks = _SmallBlocks(self.size, self._fetch)
        self._window = None


class _SmallBlocks:
    """The most recently used small blocks of a file."""

    def __init__(self, file_size: int, fetch: Fetch) -> None:
        self._file_size = file_size
        self._fetch = fetch
        self._blocks: dict[int, Bytes] = {}  # by index, the most recently used last
        # Reads of one block that are in flight together share its request.
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def covers(self, offset: int, size: int) -> bool:
        """Whether these bytes need no new request. Opening a file fetches its first block."""
        return all(
            index == 0 or index in self._blocks or index in self._locks
            for index in self._indices(offset, size)
        )

    async def read(self, offset: int, size: int) -> Bytes:
        parts = []
        for index in self._indices(offset, size):
            block = await self._block(index)
            start = offset - index * SMALL_BLOCK_BYTES  # negative after the first block
            parts.append(block[max(start, 0) : start + size])
        return np.concatenate(parts)

    def _indices(self, offset: int, size: int) -> range:
        return range(offset // SMALL_BLOCK_BYTES, (offset + size - 1) // SMALL_BLOCK_BYTES + 1)

    async def _block(self, index: int) -> Bytes:
        async with self._locks.setdefault(index, asyncio.Lock()):
            block = self._blocks.pop(index, None)
            if block is None:
                start = index * SMALL_BLOCK_BYTES
                stop = min(start + SMALL_BLOCK_BYTES, self._file_size)
                body = await self._fetch(range(start, stop))
                block = await body.read(0, body.size)
            self._blocks[index] = block
        if len(self._blocks) > SMALL_BLOCKS:
            least_recent = next(iter(self._blocks))
            del self._blocks[least_recent]
        return block


@dataclass
class _LargeBlock:
    """The body of one large range request, and which parts of it have been read."""

    body: Source
    consumed: list[range] = field(default_factory=list)  # large reads, which will not be repeated

    def unread(self) -> list[range]:
        """The gaps between the consumed parts."""
        gaps = []
        position = 0
        for part in sorted(self.consumed, key=lambda part: part.start):
            if position < part.start:
                gaps.append(range(position, part.start))
            position = max(position, part.stop)
        if position < self.body.size:
            gaps.append(range(position, self.body.size))
        return gaps


class _Window:
    """A few large blocks of a file that is being read through.

    A load takes each matrix once, in roughly the file's order, and comes back for the small tensors
    that lay between them. So when a block is evicted, its unread parts stay, as leftovers.
    """

    def __init__(self, file_size: int, fetch: Fetch) -> None:
        self._file_size = file_size
        self._fetch = fetch
        self._blocks: dict[int, _LargeBlock] = {}  # by index, the most recently used last
        self._leftovers: dict[int, Bytes] = {}  # by offset in the file
        self._lock = asyncio.Lock()  # reads in flight together would each hold a block
        self._fetched: list[int] = []  # the index of every block that was fetched, repeats too

    @property
    def is_thrashing(self) -> bool:
        """Whether the reads jump about so much that fetching each exactly takes far fewer bytes."""
        refetches = len(self._fetched) - len(set(self._fetched))
        return refetches > max(MAX_REFETCHES, MAX_REFETCH_SHARE * len(self._fetched))

    async def read(self, offset: int, size: int) -> Bytes:
        stop = offset + size
        is_read_once = size >= READ_ONCE_BYTES
        parts = []
        async with self._lock:
            while offset < stop:
                left_in_block = LARGE_BLOCK_BYTES - offset % LARGE_BLOCK_BYTES
                count = min(stop - offset, left_in_block)
                parts.append(await self._read_in_block(offset, count, is_read_once))
                offset += count
        return np.concatenate(parts)  # a copy even of one part, which would keep its block alive

    async def _read_in_block(self, offset: int, size: int, is_read_once: bool) -> Bytes:
        index, start = divmod(offset, LARGE_BLOCK_BYTES)
        block = self._blocks.pop(index, None)
        if block is None:
            leftover = self._find_leftover(offset, size)
            if leftover is not None:
                return leftover
            block = await self._fetch_block(index)
        self._blocks[index] = block
        if is_read_once:
            block.consumed.append(range(start, start + size))
        return await block.body.read(start, size)

    def _find_leftover(self, offset: int, size: int) -> Bytes | None:
        for start, data in self._leftovers.items():
            if start <= offset and offset + size <= start + data.size:
                return data[offset - start : offset - start + size]
        return None

    async def _fetch_block(self, index: int) -> _LargeBlock:
        if len(self._blocks) >= LARGE_BLOCKS:
            await self._evict_block()
        self._fetched.append(index)
        start = index * LARGE_BLOCK_BYTES
        stop = min(start + LARGE_BLOCK_BYTES, self._file_size)
        return _LargeBlock(await self._fetch(range(start, stop)))

    async def _evict_block(self) -> None:
        """Drop the block with the least left to read, other than the most recently used."""
        candidates = list(self._blocks)[:-1]
        index = min(candidates, key=lambda index: sum(map(len, self._blocks[index].unread())))
        block = self._blocks.pop(index)
        for gap in block.unread():
            data = await block.body.read(gap.start, len(gap))
            self._leftovers[index * LARGE_BLOCK_BYTES + gap.start] = data.copy()
        while sum(data.size for data in self._leftovers.values()) > LEFTOVER_BYTES:
            largest = max(self._leftovers, key=lambda offset: self._leftovers[offset].size)
            del self._leftovers[largest]
