"""The back end's state slots, and which sequence has each."""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from rwkv_web.backends.base import Backend, Guess
from rwkv_web.errors import OutOfMemoryError
from rwkv_web.runtime.state import State

MAX_SLOTS = 16  # sequences in one step; more wait until one ends or rests


@dataclass(eq=False)
class Context:
    """What one sequence has read. Its state is in a slot or, while it has none, `parked`."""

    parked: State
    position: int = 0
    slot: int | None = None
    guesses: deque[Guess] = field(default_factory=deque)  # that Python has yet to confirm
    failure: Exception | None = None


class SlotPool:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._most = backend, MAX_SLOTS
        self.open: set[Context] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def turn(self) -> asyncio.Lock:
        """To call the back end. A lock belongs to one loop, and `asyncio.run` makes a new one."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._turn, self._loop = asyncio.Lock(), loop
        return self._turn

    async def grow(self) -> None:
        while min(len(self.open), self._most) > self._backend.slots:
            slots = min(self._most, 4 if len(self.open) <= 4 else MAX_SLOTS)
            try:
                await self._backend.reserve(slots)
            except OutOfMemoryError:
                self._most = max(slots // 2, self._backend.slots)

    async def seat(self, contexts: Collection[Context], busy: Collection[Context]) -> None:
        """Give each a slot: a free one, or else one whose holder is not `busy`, if there is any."""
        for context in (each for each in contexts if each.slot is None):
            holders = {each.slot: each for each in (*self.open, *contexts)}
            slot = min(
                range(self._backend.slots),
                key=lambda n: (n in holders, holders.get(n) in contexts, holders.get(n) in busy),
            )
            if holder := holders.get(slot):
                holder.parked, holder.slot = await self.state_of(holder), None
            self._backend.write_state(slot, context.parked.arrays)
            context.slot = slot

    async def state_of(self, context: Context) -> State:
        if context.slot is None:
            return context.parked
        context.guesses.clear()  # the back end takes them back
        arrays = await self._backend.read_state(context.slot, context.position)
        return State(context.parked.version, arrays)
