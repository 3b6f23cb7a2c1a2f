"""A model on a back end: loading it, changing it, and the steps that its sequences share."""

import asyncio
from collections.abc import AsyncIterator
from collections.abc import Sequence as Listed
from contextlib import asynccontextmanager

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Backend, Progress, max_outputs
from rwkv_web.backends.commit import before_commit
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.models.hooks import Hook, with_hooks
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Weights
from rwkv_web.runtime.jobs import choose, deliver, step_of
from rwkv_web.runtime.lookups import Lookups
from rwkv_web.runtime.scheduler import Scheduler
from rwkv_web.runtime.sequence import Sequence
from rwkv_web.runtime.slots import Context, SlotPool
from rwkv_web.runtime.state import State


class DisposedError(RwkvError):
    code = "disposed"


class Runner:
    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.spec, self.backend = model, model.spec, backend
        self.initial_state = State.blank(model)
        self.hooks: Listed[Hook] = ()
        self.changes = 0  # how often the open sequences were ended
        self._disposed = False
        self._pool = SlotPool(backend)
        self._scheduler = Scheduler(self._step, self._pool.open)

    async def load(
        self, model: Model, weights: Weights, hooks: Listed[Hook], progress: Progress
    ) -> None:
        """Load the weights or, again, with other edits. That ends the open sequences."""
        async with self._pool.turn:
            self.check_alive()
            await self.backend.load(with_hooks(model, hooks), weights, progress)
            self.model, self.spec, self.hooks = model, model.spec, hooks
            self.lookups = Lookups(model, weights)
            self._end_all()

    async def compile(self, hooks: Listed[Hook]) -> None:
        """Run the same weights with other hooks. That ends the open sequences too."""
        async with self._pool.turn:
            self.check_alive()
            await self.backend.compile(with_hooks(self.model, hooks))
            self.hooks = hooks
            self._end_all()

    async def restart(self) -> None:
        """End the open sequences, before the initial state changes. The back end is left alone."""
        async with self.paused():
            await before_commit()
            self._end_all()

    @property
    def watched(self) -> bool:
        return any(hook.function for hook in self.hooks)

    def sequence(self, state: State | None = None, position: int = 0) -> Sequence:
        context = Context(self.checked(state) or self.initial_state, position)
        return Sequence(self.spec, self._scheduler, self._pool, context)

    def checked(self, state: object) -> State | None:
        self.check_alive()
        if not isinstance(state, State | None):
            raise OptionError("state must be a State: from load_state(), run() or from_bytes().")
        if state:
            state.check_fits(self.model)
        return state

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        """The back end's slices, taking turns with the steps of open sequences."""
        slices = self.backend.read_matrix(matrix)

        async def read() -> Bytes | None:
            async with self.paused():
                return await anext(slices, None)

        while (data := await asyncio.shield(read())) is not None:
            yield data

    @asynccontextmanager
    async def paused(self, changes: int | None = None) -> AsyncIterator[None]:
        """No step runs meanwhile, and the model stays as it is, and as it was at `changes`."""
        async with self._pool.turn:
            self.check_alive()
            if changes not in (None, self.changes):
                raise _changed()
            yield

    async def dispose(self) -> None:
        self._disposed = True
        self._end_all(_disposed())
        async with self._pool.turn:
            self.backend.dispose()

    def check_alive(self) -> None:
        if self._disposed:
            raise _disposed()

    def _end_all(self, why: RwkvError | None = None) -> None:
        why, self.changes = why or _changed(), self.changes + 1
        for context in self._pool.open:
            context.failure, context.slot = context.failure or why, None
        for job in self._scheduler.waiting():
            job.fail(why)

    async def _step(self) -> None:
        backend, expected = self.backend, self._scheduler.expected
        async with self._pool.turn:
            jobs = self._scheduler.waiting()
            busy = expected | {job.context for job in jobs}
            try:
                self.check_alive()
                await self._pool.grow()
                limits = backend.max_tokens, max_outputs(self.model, backend.max_tokens)
                if jobs := [*(batch := choose(jobs, len(expected), backend.slots, *limits))]:
                    await self._pool.seat([job.context for job in jobs], busy)
                    step = step_of(batch, self.model.embedding)
                    step.given |= await self.lookups.values(step.tokens)
                    deliver(batch, await backend.step(step))
            except Exception as failure:
                for job in jobs:
                    job.fail(failure)


def _changed() -> RwkvError:
    return RwkvError("The model changed while this call ran. Make the call again.")


def _disposed() -> DisposedError:
    return DisposedError("This engine was disposed of. Load the model again.")
