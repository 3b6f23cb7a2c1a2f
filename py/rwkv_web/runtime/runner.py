"""A model on a back end, and the steps that its sequences share."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import (
    Backend,
    Confirm,
    Progress,
    always_confirm,
    ignore_progress,
    max_outputs,
)
from rwkv_web.errors import OptionError, OutOfMemoryError, RwkvError
from rwkv_web.models.hooks import Hook, with_hooks
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Weights
from rwkv_web.runtime.batching import TimeShare, admit, choose_batch, is_long_prompt
from rwkv_web.runtime.jobs import Batch, build_step, deliver
from rwkv_web.runtime.lookups import Lookups
from rwkv_web.runtime.lora_stack import Factors, LoraStack, smallest_arrangement
from rwkv_web.runtime.owners import Owner
from rwkv_web.runtime.scheduler import Scheduler
from rwkv_web.runtime.sequence import Sequence
from rwkv_web.runtime.shared_backend import SharedBackend, disposed_error
from rwkv_web.runtime.slots import Context, SlotPool
from rwkv_web.runtime.state import State


class Runner:
    """Runs sequences on one model, with one set of weights, hooks and initial state.

    Those never change. `load` makes the first runner on a back end. `replace` makes its
    successor, and from then on every call on the old runner fails.
    """

    def __init__(
        self,
        shared: SharedBackend,
        model: Model,
        weights: Weights,
        hooks: tuple[Hook, ...],
        initial_state: State,
        loras: LoraStack | None = None,
    ) -> None:
        self.backend = shared.backend
        self.model = model
        self.spec = model.spec
        self.weights = weights
        self.hooks = hooks
        self.initial_state = initial_state
        self.lookups = Lookups(model, weights)
        self.lora: Factors | None = None  # of its sequences; see `with_lora`
        self._shared = shared
        self._replaced = asyncio.Event()
        self._loras = loras or LoraStack(shared.backend, model, hooks)
        self._pool = SlotPool(shared, self._loras)
        self._scheduler = Scheduler(self._step, self._pool.open)
        self._time_share = TimeShare()

    @classmethod
    async def load(
        cls,
        backend: Backend,
        model: Model,
        weights: Weights,
        hooks: tuple[Hook, ...] = (),
        initial_state: State | None = None,
        progress: Progress = ignore_progress,
    ) -> "Runner":
        """Put the weights on an empty back end."""
        await backend.load(with_hooks(model, hooks), weights, progress)
        initial_state = initial_state or State.blank(model)
        return cls(SharedBackend(backend), model, weights, hooks, initial_state)

    async def replace(
        self,
        model: Model,
        weights: Weights,
        hooks: tuple[Hook, ...],
        initial_state: State,
        progress: Progress = ignore_progress,
        confirm: Confirm = always_confirm,
    ) -> "Runner":
        """A runner that takes this one's place. After a failure this one still works."""
        async with self.paused():
            loras = None
            if weights is not self.weights:
                await self.backend.load(with_hooks(model, hooks), weights, progress, confirm)
            elif hooks != self.hooks:
                await self.backend.compile(with_hooks(model, hooks), confirm)
            else:
                await confirm()
                loras = self._loras  # the back end's executor stays, and they are in it
            self._replaced.set()
            self._end_sequences(_changed_error())
            return Runner(self._shared, model, weights, hooks, initial_state, loras)

    def with_lora(self, lora: Factors | None) -> "Runner":
        """A view of this runner whose sequences apply a LoRA. They share steps with all others."""
        view = copy.copy(self)
        view.lora = lora
        return view

    def with_initial_state(self, state: State) -> "Runner":
        """A view of this runner whose sequences start from another state. They too share steps."""
        view = copy.copy(self)
        view.initial_state = state
        return view

    async def release(self, lora: Factors) -> None:
        """Take a LoRA off the back end now, unless an open sequence still needs it."""
        async with self._shared.lock:
            in_use = _loras_of(self._pool.open)
            is_current = not self._shared.disposed and not self._replaced.is_set()
            if is_current and lora in self._loras and lora not in in_use:
                await self._pool.vacate()
                remaining = [each for each in in_use if each in self._loras]
                await self._loras.install(smallest_arrangement(remaining))

    @property
    def has_python_hooks(self) -> bool:
        """Whether a Python function must see every token, so that no state may be cached."""
        return any(hook.function for hook in self.hooks)

    @property
    def open_sequences(self) -> int:
        return len(self._pool.open)

    @property
    def largest_batch(self) -> int:
        """The most sequences that have shared a step since the model was loaded."""
        return self._shared.largest_batch

    def sequence(
        self, state: State | None = None, position: int = 0, owner: Owner | None = None
    ) -> Sequence:
        """A new sequence that starts from `state`, which has read `position` tokens.

        Give the sequences of one request the same `owner`, so that they take one share together.
        """
        context = Context(self.checked(state) or self.initial_state, position, owner, self.lora)
        return Sequence(self.spec, self._scheduler, self._pool, context)

    def checked(self, state: object) -> State | None:
        """A caller's `state` option, once it is known to have this model's shapes."""
        self.check_alive()
        if not isinstance(state, State | None):
            raise OptionError("state must be a State: from load_state(), run() or from_bytes().")
        if state:
            state.check_fits(self.model)
        return state

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        """A matrix as the back end holds it, in slices. Open sequences step between them."""
        slices = self.backend.read_matrix(matrix)

        async def read_slice() -> Bytes | None:
            async with self.paused():
                return await anext(slices, None)

        # A back end's read must not be cancelled halfway.
        while (data := await asyncio.shield(read_slice())) is not None:
            yield data

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Sole use of the back end: meanwhile no step runs, and the model is not replaced."""
        async with self._shared.lock:
            self.check_alive()
            yield

    async def dispose(self) -> None:
        """End every sequence, and free the back end."""
        self._end_sequences(disposed_error())
        await self._shared.dispose()

    def check_alive(self) -> None:
        if self._shared.disposed:
            raise disposed_error()
        if self._replaced.is_set():
            raise _changed_error()

    def _end_sequences(self, failure: RwkvError) -> None:
        self._pool.end_all(failure)
        for job in self._scheduler.waiting():
            job.fail(failure)

    async def _step(self) -> None:
        """Advance as many of the waiting jobs as fit in one step of the back end."""
        backend = self.backend
        async with self._shared.lock:
            jobs = self._scheduler.waiting()
            try:
                self.check_alive()
                await self._pool.grow()
                jobs = self._scheduler.waiting()
                admitted = admit(jobs, self._scheduler.expected, backend.slots)
                if not await self._arrange_loras(admitted):
                    return
                batch = choose_batch(
                    self._time_share.allowed([job for job in jobs if job.context in admitted]),
                    max_tokens=backend.max_tokens,
                    max_outputs=max_outputs(self.model, backend.max_tokens),
                )
                if not batch:
                    return
                jobs = list(batch)  # from here on, a failure concerns only these
                for owner in {context.owner for context in admitted}:
                    owner.count_step()
                await self._pool.assign([job.context for job in jobs], busy=admitted)
                await self._run_batch(batch)
            except Exception as failure:
                for job in jobs:
                    job.fail(failure)

    async def _arrange_loras(self, admitted: Collection[Context]) -> bool:
        """Put these sequences' LoRAs on the back end, or else fail those that it lacks."""
        arrangement = self._loras.change_for_step(_loras_of(admitted))
        if arrangement is None:
            return True
        await self._pool.vacate()
        try:
            await self._loras.install(arrangement)
        except OutOfMemoryError as failure:
            for job in self._scheduler.waiting():
                if job.context in admitted and job.context.lora not in self._loras:
                    job.fail(failure)
            return False
        return True

    async def _run_batch(self, batch: Batch) -> None:
        started = time.perf_counter()
        self._shared.count_batch(len(batch))
        has_long_prompt = any(map(is_long_prompt, batch))
        step = build_step(batch, self.model.embedding)
        step.given.update(await self.lookups.values(step.tokens))
        deliver(batch, await self.backend.step(step))
        self._time_share.count_step(time.perf_counter() - started, has_long_prompt)


def _loras_of(contexts: Collection[Context]) -> list[Factors]:
    """Each once, oldest request first, so that the order of their sums does not vary."""
    in_order = sorted(contexts, key=lambda context: context.owner.ticket)
    return list(dict.fromkeys(each.lora for each in in_order if each.lora is not None))


def _changed_error() -> RwkvError:
    return RwkvError("The model changed while this call ran. Make the call again.")
