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

from rwkv_web.cli.console.streams import piped_lines
from rwkv_web.cli.console.text import escaped

QUOTES = '"""'  # before and after a message of several lines
PROMPT = "> "
CONTINUATION_PROMPT = ". "

_DIM = "\x1b[2m"
_NORMAL_INTENSITY = "\x1b[22m"
# Control characters but for tab and line feed, and those that reorder the text after them.
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    """The chat's input and output. It is `interactive` unless the input is a pipe or a file."""

    def __init__(self) -> None:
        self.interactive = sys.stdin is not None and sys.stdin.isatty()
        self._can_dim = _supports_styles(sys.stderr)
        self._is_reading = False
        self._is_in_thought = False
        self._task: asyncio.Future[None] | None = None  # what Ctrl-C cancels
        self._piped_lines: Iterator[str] = iter([])
        if self.interactive:
            _set_up_keyboard()
        elif sys.stdin is not None:
            self._piped_lines = piped_lines(sys.stdin)

    @contextmanager
    def handling_ctrl_c(self) -> Iterator[None]:
        """At a keyboard, let Ctrl-C only drop the line or stop the reply. It ends a script."""
        if not self.interactive:
            yield
            return
        previous_handler = signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def read(self) -> str | None:
        """The next line, or the lines between two `QUOTES`. None when the input has ended."""
        while True:
            try:
                self._is_reading = True
                line = self._read_line(PROMPT).strip()
                if line.startswith(QUOTES):
                    line = self._read_quoted(line)
                self._is_reading = False
                return line
            except EOFError:
                self._is_reading = False
                self.note("")
                return None
            except (KeyboardInterrupt, SystemError) as error:
                if not (self.interactive and _is_ctrl_c(error)):
                    raise
                self.note("\nCtrl-D or /quit leaves.")

    async def run_until_ctrl_c(self, work: Awaitable[None]) -> None:
        """Run the work as a task that Ctrl-C at a keyboard cancels."""
        self._task = asyncio.ensure_future(work)
        try:
            await self._task
        except asyncio.CancelledError:
            if not self.interactive:
                raise
            self.note("Stopped.")

    def write_thought(self, text: str) -> None:
        if text:
            self._is_in_thought = True
            _write(sys.stderr, text, dim=self._can_dim)

    def write_answer(self, text: str) -> None:
        if text:
            self._end_thought()
            _write(sys.stdout, text)

    def end_reply(self) -> None:
        self._end_thought()
        _write(sys.stdout, "\n\n" if self.interactive else "\n")

    def show(self, text: str) -> None:
        """Print what a slash command was asked for."""
        _write(sys.stderr, text + "\n")

    def note(self, text: str) -> None:
        """Print what only someone at the keyboard wants to know."""
        if self.interactive:
            _write(sys.stderr, text + "\n", dim=self._can_dim)

    def warn(self, text: str) -> None:
        """Print a problem. In a script's log it says where it comes from."""
        self.show(text if self.interactive else f"rwkv-web chat: {text}")

    def _on_ctrl_c(self, *_: object) -> None:
        if self._is_reading:
            self._is_reading = False  # A held key must not raise again while this one is handled.
            raise KeyboardInterrupt
        if self._task and not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _end_thought(self) -> None:
        if self._is_in_thought:
            self._is_in_thought = False
            _write(sys.stderr, "\n")

    def _read_line(self, prompt: str) -> str:
        """One line, or EOFError as from `input`."""
        if not self.interactive:
            line = next(self._piped_lines, None)
            if line is None:
                raise EOFError
            return line
        if sys.stdout.isatty():
            return input(prompt)
        _write(sys.stderr, prompt)  # `input` would write it among the redirected answers.
        return input()

    def _read_quoted(self, first_line: str) -> str:
        """The message that starts on this line, up to the closing `QUOTES` or the input's end."""
        lines = [first_line.removeprefix(QUOTES)]
        with suppress(EOFError):
            while not lines[-1].rstrip().endswith(QUOTES):
                lines.append(self._read_line(CONTINUATION_PROMPT))
        text = "\n".join(lines).strip().removesuffix(QUOTES)
        if text.startswith("/"):
            return "/" + text  # A quoted text is never a command.
        return text


def _write(stream: TextIO, text: str, dim: bool = False) -> None:
    """Write with control characters escaped. All text passes here, so none steers the terminal."""
    text = text.replace("\r", "")
    text = _CONTROL_CHARACTER.sub(lambda match: escaped(match[0]), text)
    stream.write(_DIM + text + _NORMAL_INTENSITY if dim else text)
    stream.flush()


def _supports_styles(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


def _is_ctrl_c(error: BaseException) -> bool:
    # `input` wraps the first press in a SystemError when a second follows at once.
    return isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt)


def _set_up_keyboard() -> None:
    """Turn on line editing, and mark any typed bytes that the terminal's encoding lacks."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")
    with suppress(ImportError):  # The Windows console edits lines itself.
        import readline

        if "GNU" in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")  # A paste is one message.
