"""The text stream of a chat reply, whose stop strings match only what the caller is shown."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rwkv_web.text.streaming import ReplySplitter, TextStream

_KEEP_BAD_BYTES = "surrogateescape"  # so that a text has the size of the bytes that it came from
_THOUGHT_TAG = re.compile(rb"</?think")


@dataclass
class _Span:
    """The place of the thought or of the answer, in bytes from the start of the new text."""

    start: int
    end: int


class ChatTextStream(TextStream):
    """A `TextStream` that passes over what a `ReplySplitter` will drop from the reply.

    That is the space after the template's label, the thought's tags and the white space round
    them, and the thought itself without `shows_thought`. The template's `turn_stops` match
    anywhere, and so does a stop that names a tag. `written` is as for `ReplySplitter`.
    """

    def __init__(
        self,
        stops: Sequence[bytes],
        turn_stops: Sequence[bytes],
        before: bytes = b"",
        written: str = "",
        shows_thought: bool = True,
    ) -> None:
        super().__init__([*stops, *turn_stops], before)
        self._shown_stops = {stop for stop in stops if not _THOUGHT_TAG.search(stop)}
        self._shown_stops.difference_update(turn_stops)
        self._continues_message = bool(before)
        self._shows_thought = shows_thought
        self._splitter = ReplySplitter(written)
        self._splitter_decoder = codecs.getincrementaldecoder("utf-8")(_KEEP_BAD_BYTES)
        self._spans: list[_Span] = []
        self._split_bytes = 0  # how many the splitter has been given
        self._settled_bytes = 0  # how many of those it has given out or dropped

    def push(self, token_bytes: bytes) -> str:
        if self._shown_stops:
            for character in self._splitter_decoder.decode(token_bytes):
                self._split(character)
        return super().push(token_bytes)

    def _split(self, character: str) -> None:
        """Note where shown text lies. After one character, it ends where the held text starts."""
        thought, answer = self._splitter.push(character)
        self._split_bytes += _size(character)
        self._settled_bytes = end = self._split_bytes - _size(self._splitter.held)
        shown = thought + answer if self._shows_thought else answer
        if not shown:
            return
        start = end - _size(shown)
        if self._spans and self._spans[-1].end == start:
            self._spans[-1].end = end
        else:
            self._spans.append(_Span(start, end))

    def _applies(self, stop: bytes, start: int) -> bool | None:
        if stop not in self._shown_stops:
            return True
        end = start + len(stop)
        if end > self._settled_bytes:
            return None
        if stop.strip():  # The answer starts a line, so "\nUser:" matches at its start too.
            start = end - len(stop.lstrip(b"\n"))
        for span in self._spans:
            may_begin_earlier = self._continues_message and span is self._spans[0]
            if span.start < end <= span.end and (span.start <= start or may_begin_earlier):
                return True
        return False


def _size(text: str) -> int:
    return len(text.encode(errors=_KEEP_BAD_BYTES))
