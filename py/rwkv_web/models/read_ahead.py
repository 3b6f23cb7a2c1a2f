"""Reading weights ahead of their use, so that a file is fetched while a back end packs or uploads.

A browser reads a Blob or a URL in another process. It can only do so while a read is waiting.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, Self, TypeVar

# What has been read ahead lies in Python's heap, which never shrinks in a browser.
MAX_BYTES = 16 << 20
MAX_READS = 16
# A pass of a browser's event loop takes longer than handling a smaller part does.
LARGE_PART_BYTES = 64 << 10

Part = TypeVar("Part")
Data = TypeVar("Data")


class ReadAhead(Generic[Part, Data]):
    """Calls `read` for the planned parts before they are asked for. Use it in `async with`.

    A read that fails raises its error when its part is asked for, as it would have without this.
    """

    def __init__(
        self,
        read: Callable[[Part], Coroutine[Any, Any, Data]],
        plan: Iterable[Part],
        nbytes: Callable[[Part], int],
    ) -> None:
        self._read = read
        self._nbytes = nbytes
        self._held_bytes = 0  # of the reads that have been started and not asked for
        self._planned = deque(plan)
        self._started: deque[tuple[Part, asyncio.Task[Data]]] = deque()

    async def __aenter__(self) -> Self:
        self._start_reads()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Ends the reads that nobody has asked for, so that none outlives its file."""
        tasks = [task for _, task in self._started]
        self._planned.clear()
        self._started.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def read(self, part: Part) -> Data:
        """The data of the plan's next part."""
        planned, task = self._started[0]
        assert planned == part, "parts are read in the order of the plan"
        data = await task
        self._started.popleft()
        self._held_bytes -= self._nbytes(part)
        self._start_reads()
        if self._nbytes(part) >= LARGE_PART_BYTES:
            await asyncio.sleep(0)  # lets the new reads begin, and a request to cancel arrive
        return data

    def _start_reads(self) -> None:
        while self._planned and self._has_room_for(self._planned[0]):
            part = self._planned.popleft()
            self._held_bytes += self._nbytes(part)
            self._started.append((part, asyncio.create_task(self._read(part))))

    def _has_room_for(self, part: Part) -> bool:
        if not self._started:
            return True
        fits = self._held_bytes + self._nbytes(part) <= MAX_BYTES
        return fits and len(self._started) < MAX_READS
