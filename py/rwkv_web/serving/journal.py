"""The journal of a streamed reply, from which another engine can go on with it.

A reply depends on its request and on chance: its ids, its time and its sampled text. A journal
records those in the order in which they are used. Answering the request again under the same
journal gives the same chunks, and then the rest of the reply.

A seed would not do. Rounding depends on the batch, so a second run may draw another token.
"""

import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

from rwkv_web.errors import RwkvError

Value = TypeVar("Value", str, int)


class Journal:
    """The entries of one request. Earlier ones are replayed before any new one is recorded."""

    def __init__(self, earlier: Iterable[str] = ()) -> None:
        """`earlier` is what `take_new` gave, in order."""
        self._earlier = deque(entry for text in earlier for entry in json.loads(text))
        self._new: list[Any] = []

    @property
    def is_replaying(self) -> bool:
        return bool(self._earlier)

    def replay(self) -> Any:
        """The next of the earlier entries."""
        return self._earlier.popleft()

    def record(self, entry: Any) -> None:
        self._new.append(entry)

    def take_new(self) -> str:
        """The entries since the last call, as text. Keep it with the chunk that they led to."""
        text = json.dumps(self._new, separators=(",", ":"))
        self._new.clear()
        return text


# That of the request which the running task answers, if its caller keeps one.
current_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


def journaled(make: Callable[[], Value]) -> Value:
    """A new value from `make` or, while a journal is replayed, the one that it gave before."""
    journal = current_journal.get()
    if journal is None:
        return make()
    if journal.is_replaying:
        earlier: Value = journal.replay()
        return earlier
    value = make()
    journal.record(value)
    return value


async def undelivered(
    chunks: AsyncIterator[Any], journal: Journal, delivered: int
) -> AsyncGenerator[tuple[Any, str]]:
    """The chunks after the first `delivered`, each with its new entries of the journal."""
    for _ in range(delivered):
        if await anext(chunks, None) is None:
            raise _other_reply_error()
    if journal.is_replaying:
        raise _other_reply_error()
    async for chunk in chunks:
        yield chunk, journal.take_new()


def _other_reply_error() -> RwkvError:
    return RwkvError(
        "This reply cannot go on, because it follows a stored response that was lost with the tab "
        "which held the model. Send the whole conversation again."
    )
