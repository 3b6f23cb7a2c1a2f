"""When to step. Jobs that wait at the same time share one read of the weights."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from rwkv_web.runtime.jobs import Job
from rwkv_web.runtime.slots import Context

# How long a step waits for the sequences that have just been answered, as a fraction of the last
# step's time. Without it they fall out of phase, and each weight is read twice a round.
PATIENCE = 0.2


class Scheduler:
    """`step` advances some of `waiting()`, and settles the `done` of those that end or fail."""

    def __init__(self, step: Callable[[], Awaitable[None]], open: Collection[Context]) -> None:
        self._step, self._open = step, open
        self._jobs: list[Job] = []
        self.expected: set[Context] = set()  # answered by the last step, and not yet back
        self._all_back = asyncio.Event()
        self._driver: asyncio.Task[None] | None = None

    def waiting(self) -> list[Job]:
        return [job for job in self._jobs if not job.done.done()]

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self.heard_from(job.context)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())

    def heard_from(self, context: Context) -> None:
        self.expected.discard(context)
        if not self.expected:
            self._all_back.set()

    async def _drive(self) -> None:
        while self._jobs:
            started = time.perf_counter()
            await self._step()
            answered = {job.context for job in self._jobs if job.context in self._open}
            self._jobs = self.waiting()
            self.expected = answered - {job.context for job in self._jobs}
            if self.expected and len(self._open) > 1:
                self._all_back = asyncio.Event()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.002 + PATIENCE * (time.perf_counter() - started)):
                        await self._all_back.wait()
            elif self._jobs:
                await asyncio.sleep(0)  # a back end may never have yielded
