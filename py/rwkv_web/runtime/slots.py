"""The back end's state slots, and which sequence has each."""

import asyncio
from collections import deque
from collections.abc import Collection

from rwkv_web.backends.base import Draft
from rwkv_web.errors import OutOfMemoryError
from rwkv_web.models.multi_lora import MASK
from rwkv_web.runtime.lora_stack import Factors, LoraStack
from rwkv_web.runtime.owners import Owner
from rwkv_web.runtime.shared_backend import SharedBackend
from rwkv_web.runtime.state import State

MAX_SLOTS = 16  # sequences in one step; more take turns
FEW_SLOTS = 4  # reserved first, so that a small batch does not pay for sixteen states
MAX_OPEN = 4 * MAX_SLOTS  # past this many open sequences, each request gets only one at a time


class Context:
    """What one sequence has read. Its state is in a slot of the back end, or else on the host."""

    def __init__(
        self,
        state: State,
        position: int = 0,
        owner: Owner | None = None,
        lora: Factors | None = None,
    ) -> None:
        self.owner = owner or Owner()
        self.lora = lora
        self.host_state = state  # current only while there is no slot
        self.position = position  # how many tokens it has read
        self.slot: int | None = None
        self.drafts: deque[Draft] = deque()  # draft tokens that Python has yet to confirm
        self.failure: Exception | None = None  # once set, every call raises it

    def advance(self, tokens: int) -> None:
        self.position += tokens

    def enter_slot(self, slot: int) -> None:
        self.slot = slot

    def leave_slot(self, state: State) -> None:
        """Keep `state` on the host, since another sequence needs the slot."""
        self.host_state = state
        self.slot = None

    def fail(self, failure: Exception) -> None:
        """End the sequence. The first failure is the one that callers see."""
        if self.failure is None:
            self.failure = failure


class SlotPool:
    """Gives the open sequences the back end's slots, swapping states out when there are too few."""

    def __init__(self, shared: SharedBackend, loras: LoraStack) -> None:
        self.open: set[Context] = set()
        self._shared = shared
        self._backend = shared.backend
        self._loras = loras
        self._max_slots = MAX_SLOTS  # lowered when memory runs out

    @property
    def lock(self) -> asyncio.Lock:
        """Hold this to call the pool's coroutines, which use the back end."""
        return self._shared.lock

    async def add(self, context: Context) -> None:
        """Open a sequence. Each may hold a state, so it may have to wait for one of its owner's."""
        owner = context.owner
        while owner.open_sequences >= (MAX_SLOTS if len(self.open) < MAX_OPEN else 1):
            await owner.until_one_closes()
        owner.count_opened()
        self.open.add(context)

    def remove(self, context: Context) -> None:
        self.open.remove(context)
        context.owner.count_closed()

    async def grow(self) -> None:
        """Reserve a slot for every open sequence, as far as memory allows."""
        while self._backend.slots < min(len(self.open), self._max_slots):
            wanted = FEW_SLOTS if len(self.open) <= FEW_SLOTS else MAX_SLOTS
            slots = min(wanted, self._max_slots)
            try:
                await self._backend.reserve(slots)
            except OutOfMemoryError:
                self._max_slots = max(slots // 2, self._backend.slots)
        self._loras.restore()

    async def vacate(self) -> None:
        """Move every open sequence's state to the host."""
        for context in list(self.open):
            context.leave_slot(await self.state_of(context))

    async def assign(self, contexts: Collection[Context], busy: Collection[Context]) -> None:
        """Give each of `contexts` a slot. `busy` are those that will soon need theirs again."""
        for context in contexts:
            if context.slot is None:
                slot = await self._free_a_slot(contexts, busy)
                mask = self._loras.mask_of(context.lora)
                self._backend.write_state(slot, {**context.host_state.arrays, **mask})
                context.enter_slot(slot)

    async def _free_a_slot(self, in_step: Collection[Context], busy: Collection[Context]) -> int:
        """An unused slot, or else an idle sequence's, or else a busy one's."""
        holders = {context.slot: context for context in (*self.open, *in_step)}

        def cost(slot: int) -> tuple[bool, bool, bool]:
            holder = holders.get(slot)
            return holder is not None, holder in in_step, holder in busy

        slot = min(range(self._backend.slots), key=cost)
        if slot in holders:
            holder = holders[slot]
            holder.leave_slot(await self.state_of(holder))
        return slot

    async def state_of(self, context: Context) -> State:
        if context.slot is None:
            return context.host_state
        context.drafts.clear()  # reading the state makes the back end drop its drafts
        arrays = await self._backend.read_state(context.slot, context.position)
        arrays.pop(MASK, None)
        return State(context.host_state.version, arrays)

    def end_all(self, failure: Exception) -> None:
        for context in self.open:
            context.fail(failure)
