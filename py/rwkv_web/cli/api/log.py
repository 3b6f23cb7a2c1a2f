"""The log of `serve --api`: a line for each request and refusal, which never holds a prompt."""

import os
import queue
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from rwkv_web.cli.console.text import printable

MAX_WAITING_LINES = 10_000
_MAX_FIELD_CHARACTERS = 100
_CLOSING_SECONDS = 1


class Log:
    """Writes lines to a file descriptor from a thread, so that a full pipe stops no request.

    Lines that find too many waiting are dropped. Use it in `with`.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_lines, daemon=True)

    def __enter__(self) -> "Log":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def write(self, text: str) -> None:
        if self._lines.qsize() < MAX_WAITING_LINES:
            self._lines.put(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n")

    def _write_lines(self) -> None:
        # Not `print`, whose lock a blocked thread would still hold when Python exits.
        while (line := self._lines.get()) is not None:
            with suppress(OSError):  # the reader has gone
                os.write(self._descriptor, line.encode())


def request_line(
    method: str, path: str, status: int | None, seconds: float, facts: Mapping[str, str]
) -> str:
    """One request's line. It gives an error's code, and never its message, which may quote text."""
    fields = [method, path, str(status or "-"), f"{seconds:.2f}s"]
    fields += [f"{name}={value}" for name, value in facts.items()]
    return " ".join(field[:_MAX_FIELD_CHARACTERS] for field in fields)
