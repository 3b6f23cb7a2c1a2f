"""Reads through a remote file in few requests and little memory.

A load takes each matrix once, in roughly the file's order, and comes back for the small tensors
that lay between them. So the file comes in large blocks, and what a block holds beside its
matrices outlives it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.sources.source import Source

BLOCK_BYTES = 16 << 20  # a hub takes two requests for each: its redirect, and the bytes
WHOLE_BLOCKS = 3
LEFTOVER_BYTES = 32 << 20
READ_ONCE_BYTES = 64 << 10  # a smaller read may well be repeated


@dataclass
class _Block:
    body: Source
    spent: list[tuple[int, int]] = field(default_factory=list)

    def unspent(self) -> list[range]:
        gaps, position = [], 0
        for start, stop in [*sorted(self.spent), (self.body.size, 0)]:
            if position < start:
                gaps.append(range(position, start))
            position = max(position, stop)
        return gaps


class Window:
    def __init__(self, size: int, fetch: Callable[[range], Awaitable[Source]]) -> None:
        self._size, self._fetch = size, fetch
        self._blocks: dict[int, _Block] = {}  # by index, the latest used last
        self._leftovers: dict[int, Bytes] = {}  # by offset in the file
        self._turn = asyncio.Lock()  # reads in flight together would each hold a block

    async def read(self, offset: int, size: int) -> Bytes:
        stop, parts = offset + size, []
        async with self._turn:
            while offset < stop:
                count = min(stop - offset, BLOCK_BYTES - offset % BLOCK_BYTES)
                parts.append(await self._part(offset, count, spends=size >= READ_ONCE_BYTES))
                offset += count
        return np.concatenate(parts)  # a copy even of one, which would keep its block alive

    async def _part(self, offset: int, size: int, spends: bool) -> Bytes:
        index, start = divmod(offset, BLOCK_BYTES)
        if index not in self._blocks:
            for at, data in self._leftovers.items():
                if at <= offset and offset + size <= at + data.size:
                    return data[offset - at : offset - at + size]
            if len(self._blocks) >= WHOLE_BLOCKS:
                await self._retire_one()
            first = index * BLOCK_BYTES
            body = await self._fetch(range(first, min(first + BLOCK_BYTES, self._size)))
            self._blocks[index] = _Block(body)
        block = self._blocks[index] = self._blocks.pop(index)
        if spends:
            block.spent.append((start, start + size))
        return await block.body.read(start, size)

    async def _retire_one(self) -> None:
        """The block with the least left to read, unless it is the one in use."""
        unspent = {index: block.unspent() for index, block in list(self._blocks.items())[:-1]}
        index = min(unspent, key=lambda index: sum(map(len, unspent[index])))
        body = self._blocks.pop(index).body
        for gap in unspent[index]:
            data = await body.read(gap.start, len(gap))
            self._leftovers[index * BLOCK_BYTES + gap.start] = data.copy()
        while sum(data.size for data in self._leftovers.values()) > LEFTOVER_BYTES:
            del self._leftovers[max(self._leftovers, key=lambda at: self._leftovers[at].size)]
