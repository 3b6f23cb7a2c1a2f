"""The progress of long work on files, on standard error."""

import sys

from rwkv_web.cli.console.text import format_bytes

_STAGES = {"download": "Downloading", "write": "Writing", "verify": "Verifying"}


class ProgressLine:
    """Redrawn in a terminal. Elsewhere it is a line for each tenth that a report falls in."""

    def __init__(self) -> None:
        self._width = 0
        self._last: tuple[str, int] | None = None

    def show(self, stage: str, done: int, total: int) -> None:
        percent = 100 * done // max(total, 1)
        text = f"{_STAGES[stage]} {percent}% of {format_bytes(total)}"
        if sys.stderr.isatty():
            print(f"\r{text:<{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(text)
        elif self._last != (stage, percent // 10):
            print(text, file=sys.stderr)
        self._last = stage, percent // 10

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':<{self._width}}\r", end="", file=sys.stderr, flush=True)
