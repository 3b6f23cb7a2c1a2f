"""Background work that runs only while nothing else uses the device."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

IDLE_SECONDS = 3.0  # with no submit, before background work starts
PAUSE_SECONDS = 0.005  # long enough for a request that has arrived to reach its first submit

Job = Callable[[], Coroutine[Any, Any, None]]


class IdleQueue:
    """Runs jobs one at a time, once the device has been left alone for a while.

    A submit by anyone else cancels the running job, and does not wait for it. That job is called
    again in the next idle time, so it must keep its own progress.
    """

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._last_use = monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None  # of the first job

    @property
    def is_running(self) -> bool:
        return self._task is not None

    def add(self, job: Job) -> None:
        self._jobs.append(job)
        self._wait_for_idle_time()

    def remove(self, job: Job) -> None:
        """Drop a job, if it has not ended. It submits nothing after this."""
        if job not in self._jobs:
            return
        if job is self._jobs[0]:
            self._cancel()
        self._jobs.remove(job)

    def note_use(self) -> None:
        """Called for each submit."""
        if self._task is not None and self._task is asyncio.current_task():
            return
        self._last_use = monotonic()
        self._cancel()

    async def pause(self) -> None:
        """Let other tasks run, if a job is running. Natively, waiting for the GPU does not."""
        if self.is_running:
            await asyncio.sleep(PAUSE_SECONDS)

    def _cancel(self) -> None:
        if self._task is not None and not self._task.get_loop().is_closed():
            self._task.cancel()

    def _wait_for_idle_time(self) -> None:
        # A timer, and not a sleeping task, so that a program can end with nothing pending.
        if self._timer is not None:
            self._timer.cancel()
        delay = max(0.0, self._last_use + IDLE_SECONDS - monotonic())
        self._timer = asyncio.get_running_loop().call_later(delay, self._start_if_idle)

    def _start_if_idle(self) -> None:
        if self.is_running or not self._jobs:
            return
        if monotonic() - self._last_use < IDLE_SECONDS:
            self._wait_for_idle_time()
            return
        job = self._jobs[0]
        self._task = asyncio.create_task(job())
        self._task.add_done_callback(lambda task: self._after(job, task))

    def _after(self, job: Job, task: asyncio.Task[None]) -> None:
        self._task = None
        if task.cancelled():
            self._last_use = monotonic()
        else:
            self.remove(job)
        if self._jobs:
            self._wait_for_idle_time()
