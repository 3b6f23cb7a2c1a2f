"""Long computations that share the event loop with other work. Pyodide has no threads for them.

Such a computation is a generator that yields wherever it may be paused, and returns its result.
"""

import asyncio
import sys
from collections.abc import Generator
from contextlib import AsyncExitStack, closing
from time import perf_counter
from typing import TypeVar

Result = TypeVar("Result")
Pausable = Generator[None, None, Result]

SLICE_SECONDS = 0.02  # of computing, between two pauses
_SECONDS_PER_PASS = 0.002  # a pass of an idle loop takes under a hundredth of this


def run_to_end(work: Pausable[Result]) -> Result:
    """Do all of the work now, with no pause."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: Result = end.value
        return result


async def give_way(seconds: float) -> None:
    """Make up to other tasks for having held the event loop this long.

    A short request needs dozens of passes of the loop, so one pass after each long piece of work
    would make it wait for dozens of those. A browser's passes are too slow to give out like this.
    """
    if seconds >= SLICE_SECONDS and sys.platform != "emscripten":
        for _ in range(int(seconds / _SECONDS_PER_PASS)):
            await asyncio.sleep(0)


class LoopLock:
    """An `asyncio.Lock` for an object that outlives its event loop: each `asyncio.run` has one."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def get(self) -> asyncio.Lock:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop = loop
            self._lock = asyncio.Lock()
        return self._lock


class WorkQueue:
    """Runs computations in slices, between which other tasks run and a cancel takes effect.

    What ends within its first slice never waits. The rest go one at a time, so that many of them
    together take no more of the loop, or of the memory, than one does.
    """

    def __init__(self) -> None:
        self._lock = LoopLock()

    async def run(self, work: Pausable[Result]) -> Result:
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(work))
            has_lock = False
            while True:
                started = perf_counter()
                try:
                    next(work)
                    while perf_counter() - started < SLICE_SECONDS:
                        next(work)
                except StopIteration as end:
                    result: Result = end.value
                    return result
                await give_way(perf_counter() - started)
                await asyncio.sleep(0)
                if not has_lock:
                    await stack.enter_async_context(self._lock.get())
                    has_lock = True
