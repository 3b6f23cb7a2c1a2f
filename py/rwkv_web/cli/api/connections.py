"""Finding the connections whose clients neither read nor ask, which uvicorn would keep for good."""

import time
from collections.abc import Iterable
from typing import Any

STALL_SECONDS = 60

Connection = Any  # one of uvicorn's HTTP protocols


class StallWatch:
    """Notices the connections that have been waiting on their client, with no change, too long."""

    def __init__(self) -> None:
        self._waits: dict[Connection, tuple[object, float]] = {}  # what for, and since when

    def stalled(self, connections: Iterable[Connection]) -> list[Connection]:
        """Call this often: it sees only how each connection stands at the time."""
        now = time.monotonic()
        waits = {}
        for connection in connections:
            wait = _wait_of(connection)
            if wait is not None:
                earlier_wait, since = self._waits.get(connection, (None, now))
                waits[connection] = (wait, since if wait == earlier_wait else now)
        self._waits = waits
        return [each for each, (_, since) in waits.items() if now - since > STALL_SECONDS]


def has_unread_reply(connection: Connection) -> bool:
    return bool(connection.transport.get_write_buffer_size())


def _wait_of(connection: Connection) -> object:
    """A value that changes when the client reads or asks. None if the server is not waiting."""
    request = connection.cycle
    if has_unread_reply(connection) or request is None or request.response_complete:
        return request, connection.transport.get_write_buffer_size()
    return None
