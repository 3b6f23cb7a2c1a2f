"""Long computations that share the event loop with other work. Pyodide has no threads for them.

Such a computation is a generator that yields wherever it may be paused, and returns its result.
"""

import asyncio
import sys
from collections.abc import Generator
from contextlib import closing
from time import perf_counter
from typing import Generic, TypeVar

Result = TypeVar("Result")
Pausable = Generator[None, None, Result]

SLICE_SECONDS = 0.02  # of computing, between two pauses
FIRST_SLICE_SECONDS = 0.005  # which a computation gets without waiting
SHORT_SLICES = 5  # a computation that needs more is a long one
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

    However many there are, they take no more of the loop than one does. Long ones also wait for
    each other to end, so that they take no more memory either, and short ones pass them.
    """

    def __init__(self) -> None:
        self._slice_lock = LoopLock()
        self._long_lock = LoopLock()

    async def run(self, work: Pausable[Result]) -> Result:
        with closing(work):
            computation = _Computation(work)
            computation.advance(FIRST_SLICE_SECONDS)
            for _ in range(SHORT_SLICES):
                if computation.is_done:
                    break
                await self._run_slice(computation)
            if not computation.is_done:
                async with self._long_lock.get():
                    while not computation.is_done:
                        await self._run_slice(computation)
            return computation.result

    async def _run_slice(self, computation: "_Computation[Result]") -> None:
        async with self._slice_lock.get():
            await asyncio.sleep(0)
            started = perf_counter()
            computation.advance(SLICE_SECONDS)
            await give_way(perf_counter() - started)


class _Computation(Generic[Result]):
    """Pausable work in progress. It has a `result` once it is done."""

    result: Result

    def __init__(self, work: Pausable[Result]) -> None:
        self.is_done = False
        self._work = work

    def advance(self, seconds: float) -> None:
        """Compute up to the first pause after this much time."""
        deadline = perf_counter() + seconds
        try:
            next(self._work)
            while perf_counter() < deadline:
                next(self._work)
        except StopIteration as end:
            self.result = end.value
            self.is_done = True
