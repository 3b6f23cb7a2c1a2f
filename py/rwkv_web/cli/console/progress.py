"""The progress of long work, on standard error."""

import sys

from rwkv_web.cli.console.text import format_bytes

_STAGE_LABELS = {"download": "Downloading", "write": "Writing", "verify": "Verifying"}


class ProgressLine:
    """A line of progress that a terminal redraws. A log gets a new line for each tenth instead."""

    def __init__(self) -> None:
        self._drawn_width = 0
        self._last_logged: tuple[str, int] | None = None  # the stage and the tenth

    def show(self, stage: str, done: int, total: int) -> None:
        """A progress callback for work on files, which counts bytes."""
        percent = 100 * done // max(total, 1)
        text = f"{_STAGE_LABELS[stage]} {percent}% of {format_bytes(total)}"
        if sys.stderr.isatty():
            self._draw(text)
        elif self._last_logged != (stage, percent // 10):
            self._last_logged = (stage, percent // 10)
            print(text, file=sys.stderr)

    def show_loading(self, stage: str, done: int, total: int) -> None:
        """A progress callback for `load`. It writes to a terminal only."""
        if sys.stderr.isatty():
            self._draw(f"Loading {stage} {done / max(total, 1):4.0%}")

    def clear(self) -> None:
        """Erase the line from a terminal."""
        if self._drawn_width:
            self._draw("")
            print("\r", end="", file=sys.stderr, flush=True)

    def _draw(self, text: str) -> None:
        print("\r" + text.ljust(self._drawn_width), end="", file=sys.stderr, flush=True)
        self._drawn_width = len(text)
