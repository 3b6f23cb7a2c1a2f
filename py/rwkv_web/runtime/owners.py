"""The owner of a sequence: the request that it works for, by which the back end is shared out."""

import asyncio
from itertools import count

FIRST_STEPS = 8  # that a new request gets at once: enough for a short prompt and a first token
TURN_STEPS = 128  # after which it goes to the back of the queue. Moving a state costs about one.

_tickets = count()


class Owner:
    """A request's account with the scheduler. All of its sequences together get one share."""

    def __init__(self) -> None:
        self.ticket = next(_tickets)  # its place in the queue for slots
        self.steps = 0  # in which it has had a slot
        self.prompt_tokens = 0  # that have been read for it
        self.open_sequences = 0
        self._sequence_closed = asyncio.Event()

    @property
    def is_new(self) -> bool:
        return self.steps < FIRST_STEPS

    def count_step(self) -> None:
        self.steps += 1
        if self.steps % TURN_STEPS == 0:
            self.ticket = next(_tickets)

    def count_prompt(self, tokens: int) -> None:
        self.prompt_tokens += tokens

    def count_opened(self) -> None:
        self.open_sequences += 1

    def count_closed(self) -> None:
        self.open_sequences -= 1
        self._sequence_closed.set()

    async def until_one_closes(self) -> None:
        self._sequence_closed.clear()
        await self._sequence_closed.wait()
