"""Tool calls as G1 was trained to read and write them: JSON in a fenced block."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rwkv_web.safe_json import parse_json

FENCE = "```json"

_HEAD = re.compile(r'"name":\s*"([^"]*)",\s*"arguments":\s*(?=\{)')


def describe_tools(tools: Iterable[tuple[str, str, str]]) -> str:
    """The system text for tools, each a name, a description and its schema's JSON."""
    entries = (
        f'{{"name":{_compact(name)},"description":{_compact(text)},"parameters":{schema}}}'
        for name, text, schema in tools
    )
    return f"Tools:\n[{','.join(entries)}]\nReturn only a JSON function call."


def write_calls(calls: Sequence[tuple[str, str]]) -> str:
    """Arguments are written afresh, so that they hold no line end that could forge a turn."""
    entries = [{"name": name, "arguments": _parsed(arguments)} for name, arguments in calls]
    return f"{FENCE}\n{_compact(entries[0] if len(entries) == 1 else entries)}\n```"


def write_result(text: str) -> str:
    return f"Function output:\n{text}"


class CallPart(NamedTuple):
    number: int  # of the call, in its reply
    name: str | None  # only where the call begins
    arguments: str


class CallSplitter:
    """Parts an answer that its grammar has kept well formed into words, or calls."""

    def __init__(self) -> None:
        self.count = 0
        self._is_call: bool | None = None
        self._held = ""
        self._depth = 0  # inside the arguments
        self._in_string = self._escaped = False

    def push(self, text: str) -> tuple[str, list[CallPart]]:
        text, self._held = self._held + text, ""
        if self._is_call is None:
            if FENCE.startswith(text):
                self._held = text
                return "", []
            self._is_call = text.startswith(FENCE)
        if not self._is_call:
            return text, []
        parts = []
        while text:
            if not self._depth:
                if not (head := _HEAD.search(text)):
                    self._held = text
                    break
                parts.append(CallPart(self.count, head[1], ""))
                self.count += 1
                text = text[head.end() :]
            end = self._end_of_arguments(text)
            if parts and parts[-1].number == self.count - 1:  # clients expect one part for a call
                parts[-1] = parts[-1]._replace(arguments=text[:end])
            else:
                parts.append(CallPart(self.count - 1, None, text[:end]))
            text = text[end:]
        return "", parts

    def flush(self) -> str:
        """Words that only looked like the start of a call."""
        return self._held if self._is_call is None else ""

    def _end_of_arguments(self, text: str) -> int:
        for index, character in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    return index + 1
        return len(text)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parsed(arguments: str) -> object:
    """A call that was cut short is shown as the string that it is."""
    try:
        return parse_json(arguments or "{}")
    except ValueError:
        return arguments
