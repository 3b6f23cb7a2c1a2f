"""Decides when to run a step, so that jobs share each read of the weights."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from rwkv_web.cooperative import give_way
from rwkv_web.runtime.jobs import Job
from rwkv_web.runtime.slots import Context

# After a step, its sequences sample and come back with their next tokens. The next step waits for
# them this long. Without the wait they fall out of phase, and each weight is read twice a round.
WAIT_SECONDS = 0.002
WAIT_SHARE_OF_STEP = 0.2


class Scheduler:
    """The queue of jobs, and the task that runs steps while there are any.

    `step` advances some of `waiting()`, and settles the `done` of those that end or fail.
    """

    def __init__(self, step: Callable[[], Awaitable[None]], open: Collection[Context]) -> None:
        self._step = step
        self._open = open  # the sequences that are open, kept current by their pool
        self._jobs: list[Job] = []
        self.expected: set[Context] = set()  # answered by the last step, and not yet back
        self._all_back = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def waiting(self) -> list[Job]:
        return [job for job in self._jobs if not job.done.done()]

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self.stop_expecting(job.context)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run_steps())

    def stop_expecting(self, context: Context) -> None:
        """Wait no longer for a sequence: it has come back, or has closed."""
        self.expected.discard(context)
        if not self.expected:
            self._all_back.set()

    async def _run_steps(self) -> None:
        while self._jobs:
            started = time.perf_counter()
            await self._step()
            step_seconds = time.perf_counter() - started
            had_a_job = {job.context for job in self._jobs if job.context in self._open}
            self._jobs = self.waiting()
            self.expected = had_a_job - {job.context for job in self._jobs}
            await give_way(step_seconds)
            if self.expected and len(self._open) > 1:
                await self._wait_for_expected(step_seconds)
            elif self._jobs:
                await asyncio.sleep(0)  # a back end may never have yielded

    async def _wait_for_expected(self, step_seconds: float) -> None:
        self._all_back = asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS + WAIT_SHARE_OF_STEP * step_seconds):
                await self._all_back.wait()
