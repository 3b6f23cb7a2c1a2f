"""Tool calls as the G1 models were trained to read and write them: JSON in a fenced block."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rwkv_web.safe_json import parse_json

FENCE = "```json"

_CALL_START = re.compile(r'"name":\s*"([^"]*)",\s*"arguments":\s*(?=\{)')


def describe_tools(tools: Iterable[tuple[str, str, str]]) -> str:
    """The system text that offers tools, each a name, a description and its schema's JSON."""
    entries = (
        f'{{"name":{_compact(name)},"description":{_compact(text)},"parameters":{schema}}}'
        for name, text, schema in tools
    )
    return f"Tools:\n[{','.join(entries)}]\nReturn only a JSON function call."


def write_calls(calls: Sequence[tuple[str, str]]) -> str:
    """The text of a reply that makes these calls, each a name and its arguments' JSON.

    The arguments are written afresh, so that they hold no line end that could forge a turn.
    """
    entries = [{"name": name, "arguments": _parsed(arguments)} for name, arguments in calls]
    return f"{FENCE}\n{_compact(entries[0] if len(entries) == 1 else entries)}\n```"


def write_result(text: str) -> str:
    """The text of the user's turn that carries a call's result."""
    return f"Function output:\n{text}"


class CallPart(NamedTuple):
    """A streamed piece of a tool call."""

    number: int  # of the call, in its reply
    name: str | None  # only in a call's first piece
    arguments: str


class CallSplitter:
    """A streaming parser of an answer into either text or calls.

    It relies on the reply's grammar to have kept the calls well formed.
    """

    def __init__(self) -> None:
        self.count = 0  # of the calls begun so far
        self._is_call: bool | None = None  # None while the answer may yet begin with a fence
        self._held = ""
        self._depth = 0  # of braces, inside a call's arguments
        self._in_string = False
        self._after_backslash = False

    def push(self, text: str) -> tuple[str, list[CallPart]]:
        """Take more of the answer, and give its new text, or at most one piece of each call."""
        text = self._held + text
        self._held = ""
        if self._is_call is None:
            if FENCE.startswith(text):
                self._held = text
                return "", []
            self._is_call = text.startswith(FENCE)
        if not self._is_call:
            return text, []

        parts = []
        while text:
            name = None
            if self._depth == 0:
                call_start = _CALL_START.search(text)
                if not call_start:
                    self._held = text
                    break
                name = call_start[1]
                self.count += 1
                text = text[call_start.end() :]
            end = self._scan_arguments(text)
            parts.append(CallPart(self.count - 1, name, text[:end]))
            text = text[end:]
        return "", parts

    def flush(self) -> str:
        """Text that was held back because it looked like the start of a call."""
        return self._held if self._is_call is None else ""

    def _scan_arguments(self, text: str) -> int:
        """Follow the text's braces and strings, and give how much of it is a call's arguments."""
        for index, character in enumerate(text):
            if self._after_backslash:
                self._after_backslash = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._after_backslash = character == "\\"
            elif character == "{":
                self._depth += 1
            elif character == "}":
                self._depth -= 1
                if self._depth == 0:
                    return index + 1
        return len(text)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parsed(arguments: str) -> object:
    """The arguments as a value or, for a call that was cut short, as the string that they are."""
    try:
        return parse_json(arguments or "{}")
    except ValueError:
        return arguments
