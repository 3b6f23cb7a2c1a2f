"""Where stop sequences apply: in free text, and never inside JSON, a match or a tool call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rwkv_web.serving.requests import MAX_STOP_CHARACTERS
from rwkv_web.serving.requests.chat import ChatTurn
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.text.chat_stream import ChatTextStream
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN, TextStream
from rwkv_web.text.tokenizers import utf8
from rwkv_web.text.tool_calls import FENCE

_CALL_OPEN = FENCE.encode()
_THOUGHT_OPEN = THOUGHT_OPEN.encode()
_THOUGHT_CLOSE = THOUGHT_CLOSE.encode()


class TextOrCallStream:
    """A `TextStream` for a reply that may think, and then answers with either text or tool calls.

    The stops apply only if the answer is text. Its first bytes are held until they tell which.
    """

    def __init__(self, new_text_stream: Callable[[], TextStream], in_thought: bool) -> None:
        self._new_text_stream = new_text_stream
        self._in_thought = in_thought
        self._thought = TextStream()
        self._thought_end = b""  # its last few bytes, since the closing tag may span tokens
        self._held = b""
        self._answer: TextStream | None = None
        self._is_cut = False

    @property
    def stopped(self) -> bool:
        return self._answer is not None and self._answer.stopped

    @property
    def finished(self) -> bool:
        return self._is_cut if self._answer is None else self._answer.finished

    @property
    def released(self) -> int:
        answer_bytes = 0 if self._answer is None else self._answer.released
        return self._thought.released + answer_bytes

    def push(self, data: bytes) -> str:
        if self._answer is not None:
            return self._answer.push(data)
        if self._in_thought:
            return self._push_thought(data)

        data = self._held + data
        self._held = b""
        opening = data.lstrip()
        if opening.startswith(_THOUGHT_OPEN):
            self._in_thought = True
            return self._push_thought(data)
        if opening.startswith(_CALL_OPEN):
            self._answer = TextStream()
        elif _THOUGHT_OPEN.startswith(opening) or _CALL_OPEN.startswith(opening):
            self._held = data
            return ""
        else:
            self._answer = self._new_text_stream()
        return self._answer.push(data)

    def cut(self) -> None:
        self._is_cut = True
        if self._answer is not None:
            self._answer.cut()

    def flush(self) -> str:
        if self._answer is not None:
            return self._answer.flush()
        self._answer = self._new_text_stream()  # what is held never became a call
        return self._answer.push(self._held) + self._answer.flush()

    def _push_thought(self, data: bytes) -> str:
        recent = self._thought_end + data
        _, closing_tag, answer = recent.partition(_THOUGHT_CLOSE)
        if not closing_tag:
            self._thought_end = recent[-len(_THOUGHT_CLOSE) :]
            return self._thought.push(data)
        self._in_thought = False
        thought = data[: len(data) - len(answer)]
        return self._thought.push(thought) + self.push(answer)


@dataclass(frozen=True)
class StopRules:
    """The stop sequences of a reply, and what decides where they apply."""

    stops: tuple[bytes, ...]
    constraints: OutputConstraints
    turn: ChatTurn | None = None  # if the reply is a chat's

    def new_stream(self) -> TextStream | TextOrCallStream:
        """The stream that turns one choice's bytes into text."""
        constraints = self.constraints
        if constraints.needs_grammar and not constraints.allows_free_text:
            return TextStream()  # the grammar ends the reply
        if self.turn is None:
            return TextStream(self.stops)

        new_text_stream = partial(ChatTextStream, self.stops, [*map(utf8, constraints.turn_stops)])
        if constraints.needs_grammar:
            return TextOrCallStream(new_text_stream, in_thought=constraints.follows == "thought")
        prompt = self.turn.prompt
        prompt_end = utf8(prompt.continued[-MAX_STOP_CHARACTERS:])  # a stop may begin there
        return new_text_stream(prompt_end, prompt.written, self.turn.returns_thought)
