"""The chat's keyboard and screen. Answers go to standard output, and the rest to standard error."""

import asyncio
import io
import os
import re
import signal
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from rwkv_web.backends.base import Progress

QUOTES = '"""'
# Control characters but for tab and line feed, and those that reorder the text after them.
_STEERING = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    def __init__(self) -> None:
        self.interactive = sys.stdin is not None and sys.stdin.isatty()
        self._dims = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._dims &= not os.environ.get("NO_COLOR")
        self._in_thought = self._reading = False
        self._work: asyncio.Future[None] | None = None
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(
                encoding=None if self.interactive else "utf-8-sig", errors="replace"
            )
        if self.interactive:
            _enable_line_editing()

    @contextmanager
    def surviving_ctrl_c(self) -> Iterator[None]:
        """At a keyboard it drops the line or stops the work, and no more. It ends a script."""
        previous = signal.getsignal(signal.SIGINT)
        if self.interactive:
            signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            yield
        finally:
            if self.interactive:
                signal.signal(signal.SIGINT, previous)

    def read(self) -> str | None:
        """The next line, or the lines between two `QUOTES`. None when the input has ended."""
        while sys.stdin is not None:
            try:
                self._reading = True
                line = self._read_line("> ").strip()
                line = self._read_quoted(line) if line.startswith(QUOTES) else line
                self._reading = False
                return line
            except EOFError:
                self._reading = False
                self.note("")
                break
            except (KeyboardInterrupt, SystemError) as error:
                # `input` wraps the first press in a SystemError when a second follows at once.
                pressed = KeyboardInterrupt in (type(error), type(error.__cause__))
                if not (self.interactive and pressed):
                    raise
                self.note("\nCtrl-D or /quit leaves.")
        return None

    async def stoppable(self, work: Awaitable[None]) -> None:
        self._work = asyncio.ensure_future(work)
        try:
            await self._work
        except asyncio.CancelledError:
            if not self.interactive:
                raise
            self.note("Stopped.")

    @contextmanager
    def progress(self) -> Iterator[Progress | None]:
        def show(stage: str, done: int, total: int) -> None:
            print(f"\rLoading {stage} {done / max(total, 1):4.0%}", end="", file=sys.stderr)
            sys.stderr.flush()

        try:
            yield show if sys.stderr.isatty() else None
        finally:
            if sys.stderr.isatty():
                print(f"\r{'':24}\r", end="", file=sys.stderr, flush=True)

    def write_thought(self, text: str) -> None:
        if text:
            self._in_thought = True
            _write(sys.stderr, text, self._dims)

    def write_answer(self, text: str) -> None:
        if text:
            self._end_thought()
            _write(sys.stdout, text)

    def end_reply(self) -> None:
        self._end_thought()
        _write(sys.stdout, "\n\n" if self.interactive else "\n")

    def show(self, text: str) -> None:
        """What a command was asked for."""
        _write(sys.stderr, text + "\n")

    def note(self, text: str) -> None:
        """What only someone at the keyboard wants to know."""
        if self.interactive:
            _write(sys.stderr, text + "\n", self._dims)

    def warn(self, text: str) -> None:
        self.show(text if self.interactive else f"rwkv-web chat: {text}")

    def _on_ctrl_c(self, *_: object) -> None:
        if self._reading:
            self._reading = False  # A held key must not raise again while this one is handled.
            raise KeyboardInterrupt
        if self._work and not self._work.done():
            self._work.get_loop().call_soon_threadsafe(self._work.cancel)

    def _end_thought(self) -> None:
        if self._in_thought:
            self._in_thought = False
            _write(sys.stderr, "\n")

    def _read_line(self, prompt: str) -> str:
        if self.interactive and sys.stdout.isatty():
            return input(prompt)
        if self.interactive:
            _write(sys.stderr, prompt)
        return input().removesuffix("\r")

    def _read_quoted(self, first: str) -> str:
        lines = [first.removeprefix(QUOTES)]
        with suppress(EOFError):
            while not lines[-1].rstrip().endswith(QUOTES):
                lines.append(self._read_line(". "))
        text = "\n".join(lines).strip().removesuffix(QUOTES)
        return "/" + text if text.startswith("/") else text  # A quoted text is never a command.


def _write(stream: TextIO, text: str, dim: bool = False) -> None:
    """Every text passes through here, so that none can steer the terminal."""
    text = _STEERING.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))
    stream.write(f"\x1b[2m{text}\x1b[22m" if dim else text)
    stream.flush()


def _enable_line_editing() -> None:
    with suppress(ImportError):  # The Windows console edits lines itself.
        import readline

        if "GNU" in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")  # A paste is one message.
