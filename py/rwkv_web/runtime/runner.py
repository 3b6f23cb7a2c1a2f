"""Runs every open sequence on one back end. Those that wait at the same time share a step."""

import asyncio
import time
from collections.abc import AsyncIterator
from collections.abc import Sequence as Listed
from contextlib import suppress

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Backend, Progress, max_outputs
from rwkv_web.errors import OptionError, OutOfMemoryError, RwkvError
from rwkv_web.models.hooks import Hook, with_hooks
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Weights
from rwkv_web.runtime.lookups import Lookups
from rwkv_web.runtime.requests import Request, Share, share_out, step_of
from rwkv_web.runtime.sequence import Sequence
from rwkv_web.runtime.state import State

MAX_SLOTS = 16  # sequences in one step; more wait until one ends or rests
# How long a step waits for the sequences that have just been answered, as a share of the last
# step's time. Without it they fall out of phase, and each weight is read twice a round.
PATIENCE = 0.2


class DisposedError(RwkvError):
    code = "disposed"


class Runner:
    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.spec, self.backend = model, model.spec, backend
        self.initial_state = State.blank(model)
        self.fingerprint = ""  # changes whenever a state would mean something else
        self.disposed = False
        self._turn = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._max_slots = MAX_SLOTS
        self._open: set[Sequence] = set()
        self._waiting: list[Request] = []
        self._expected: set[Sequence] = set()
        self._all_back = asyncio.Event()
        self._driver: asyncio.Task[None] | None = None

    @property
    def turn(self) -> asyncio.Lock:
        """To call the back end. A lock belongs to one loop, and `asyncio.run` makes a new one."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._turn, self._loop = asyncio.Lock(), loop
        return self._turn

    async def load(
        self,
        weights: Weights,
        hooks: Listed[Hook],
        progress: Progress,
        fingerprint: str,
        model: Model | None = None,
    ) -> None:
        """Load the model or, again, with other edits or hooks. That ends the open sequences.

        `model` takes the place of the one before, from which it differs in its number of tokens.
        """
        model = model or self.model
        hooked = with_hooks(model, hooks)
        async with self.turn:
            self.check_alive()
            await self.backend.load(hooked, weights, progress)
            self.model, self.spec = model, model.spec
            self._lookups = Lookups(self.model, weights)
            self.fingerprint = fingerprint
            self._end_all(RwkvError("The model changed while this call ran. Make the call again."))

    def sequence(self, state: State | None = None) -> Sequence:
        self.check_alive()
        if state is None:
            return Sequence(self, self.initial_state)
        if not isinstance(state, State):
            raise OptionError("state must be a State, from run() or State.from_bytes().")
        state.check_fits(self.model)
        return Sequence(self, state)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        """The back end's slices, taking turns with the steps of open sequences."""
        slices = self.backend.read_matrix(matrix)

        async def read() -> Bytes | None:
            async with self.turn:
                self.check_alive()
                return await anext(slices, None)

        while (data := await asyncio.shield(read())) is not None:
            yield data

    async def dispose(self) -> None:
        self.disposed = True
        self._end_all(_disposed())
        async with self.turn:
            self.backend.dispose()

    def check_alive(self) -> None:
        if self.disposed:
            raise _disposed()

    def join(self, sequence: Sequence) -> None:
        self._open.add(sequence)

    def leave(self, sequence: Sequence) -> None:
        self._open.discard(sequence)
        self._heard_from(sequence)

    def submit(self, request: Request) -> None:
        self.check_alive()
        if request.sequence not in self._open:
            raise OptionError("Use a sequence inside `async with`.")
        self._waiting.append(request)
        self._heard_from(request.sequence)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())

    def _heard_from(self, sequence: Sequence) -> None:
        self._expected.discard(sequence)
        if not self._expected:
            self._all_back.set()

    def _end_all(self, failure: RwkvError) -> None:
        for sequence in self._open:
            sequence.failure, sequence.slot = sequence.failure or failure, None
        for request in self._waiting:
            _fail(request, failure)

    async def _drive(self) -> None:
        while self._waiting:
            started = time.perf_counter()
            async with self.turn:
                await self._step()
            if self._expected and len(self._open) > 1:
                self._all_back = asyncio.Event()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.002 + PATIENCE * (time.perf_counter() - started)):
                        await self._all_back.wait()
            elif self._waiting:
                await asyncio.sleep(0)  # a back end may never have yielded

    async def _step(self) -> None:
        chosen = [request for request in self._waiting if not request.done.done()]
        try:
            if chosen:
                await self._make_room()
                rows = self.backend.max_tokens
                shares = share_out(self._admitted(chosen), rows, max_outputs(self.model, rows))
                chosen = [share.request for share in shares]
                await self._run(shares)
        except Exception as failure:
            for request in chosen:
                _fail(request, failure)
        self._expected = {r.sequence for r in chosen if r.done.done()} & self._open
        self._waiting = [request for request in self._waiting if not request.done.done()]

    async def _run(self, shares: list[Share]) -> None:
        sequences = [share.request.sequence for share in shares]
        slots = [await self._slot_for(each, sequences) for each in sequences]
        step = step_of(shares, slots, self.model.embedding)
        step.given |= await self._lookups.values(step.tokens)
        results, first_output = await self.backend.step(step), 0
        for share in shares:
            try:
                share.deliver(results, first_output)
            except RwkvError as failure:
                _fail(share.request, failure)
            first_output += share.outputs
            if not share.request.left and not share.request.done.done():
                share.request.done.set_result(None)

    async def _make_room(self) -> None:
        while min(len(self._open), self._max_slots) > self.backend.slots:
            slots = min(self._max_slots, 4 if len(self._open) <= 4 else MAX_SLOTS)
            try:
                await self.backend.reserve(slots)
            except OutOfMemoryError:
                self._max_slots = max(slots // 2, self.backend.slots)

    def _admitted(self, waiting: list[Request]) -> list[Request]:
        """Those with a slot go first, and one that is only late for this step keeps its slot.

        Moving a state costs about as much as a step, and tens of MiB of the heap while it lasts.
        """
        seated = [request for request in waiting if request.sequence.slot is not None]
        others = [request for request in waiting if request.sequence.slot is None]
        late = len(self._expected) if seated else 0
        return seated + others[: max(0, self.backend.slots - len(seated) - late)]

    async def _slot_for(self, sequence: Sequence, stepping: list[Sequence]) -> int:
        if sequence.slot is not None:
            return sequence.slot
        holders = {each.slot: each for each in (*self._open, *stepping) if each.slot is not None}
        slot = next((slot for slot in range(self.backend.slots) if slot not in holders), None)
        if slot is None:
            busy = self._expected | {request.sequence for request in self._waiting}
            resting = [pair for pair in holders.items() if pair[1] not in stepping]
            slot, idle = min(resting, key=lambda pair: pair[1] in busy)
            idle.parked = State(self.spec.version, await self.backend.read_state(slot))
            idle.parked_logits = await self.backend.kept_logits(slot) if idle.shortlisted else None
            idle.slot = None
        assert sequence.parked
        self.backend.write_state(slot, sequence.parked.pieces)
        sequence.slot, sequence.parked = slot, None
        return slot


def _fail(request: Request, failure: Exception) -> None:
    if not request.done.done():
        request.done.set_exception(failure)


def _disposed() -> DisposedError:
    return DisposedError("This engine was disposed of. Load the model again.")
