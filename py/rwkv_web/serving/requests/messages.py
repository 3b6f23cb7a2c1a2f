"""A chat's messages, as turns of text. Tool calls and results take the form that G1 learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rwkv_web.errors import OptionError
from rwkv_web.serving.options import OptionReader, listed, unsupported, wrong
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.formats import json_text
from rwkv_web.serving.requests.limits import MAX_MESSAGES, check_length
from rwkv_web.text.templates import ChatMessage
from rwkv_web.text.tool_calls import write_calls, write_result

_PLAIN_ROLES = ("system", "user", "assistant")
_RESULT_ROLES = ("tool", "function")
_ROLES = (*_PLAIN_ROLES, "developer", *_RESULT_ROLES)
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_CACHE_HINTS = ("cache_control", "prompt_cache_breakpoint")
# What clients and other servers add to a reply, and then send back with it.
_REPLY_EXTRAS = (
    *("annotations", "parsed", "reasoning_details", "thinking_blocks"),
    *("provider_specific_fields", "extra_content"),
)
# For each type of content part that holds text: the key of that text.
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_THOUGHT_PARTS = ("thinking", "reasoning")


@dataclass(frozen=True)
class _Call:
    """A tool call in an earlier reply."""

    id: str  # empty for a `function_call`, and from servers that give calls no ids
    name: str
    arguments: str


class _CheckedMessage(NamedTuple):
    """One message of the request, with its part in a round of tools."""

    turn: ChatMessage
    calls: Sequence[_Call] = ()
    answered_call_id: str = ""  # of a tool's result, if it names one


class _ToolRound:
    """The calls of one reply, and the results that have followed it."""

    def __init__(self, calls: Sequence[_Call]) -> None:
        self.calls = calls
        self._positions = {call.id: position for position, call in enumerate(calls)}
        self._results: list[tuple[int, str]] = []  # each with the position of its call

    def add_result(self, call_id: str, content: str, message_index: int) -> None:
        """Add the result of the call with this id or, with no id, of the next call."""
        position = self._positions.get(call_id) if call_id else len(self._results)
        if position is None or position >= len(self.calls):
            path = f"messages[{message_index}].tool_call_id"
            raise OptionError(f"{path} is not that of a call just before it.", option=path)
        self._results.append((position, content))

    def result_turns(self) -> list[ChatMessage]:
        """The results in the order of their calls, since the model sees no ids."""
        ordered = sorted(self._results, key=lambda result: result[0])
        return [ChatMessage("user", write_result(text), is_result=True) for _, text in ordered]


def read_messages(value: object, request: OptionReader | None = None) -> list[ChatMessage]:
    """The turns of a chat. Unknown keys are refused, unless `request` is one that ignores them."""
    request = request or OptionReader({})
    expected = "a list of at least one message"
    entries = listed("messages", value, expected, MAX_MESSAGES)
    if not entries:
        raise wrong("messages", expected, value)

    turns: list[ChatMessage] = []
    tool_round = _ToolRound([])
    length = 0
    for index, entry in enumerate(entries):
        if _is_plain(entry):  # most of a long history, which every request sends again
            message = _CheckedMessage(ChatMessage(entry["role"], entry["content"]))
        else:
            reader = request.reader_for(entry, f"messages[{index}]")
            message = _read_message(reader, is_last=index == len(entries) - 1)
        turn = message.turn
        if turn.role in _RESULT_ROLES:
            tool_round.add_result(message.answered_call_id, turn.content, index)
        else:
            turns += tool_round.result_turns()
            turns.append(turn)
            tool_round = _ToolRound(message.calls)
        length += len(turn.content) + len(turn.thought)
        check_length("messages", length)

    results = tool_round.result_turns()
    if tool_round.calls and not results:
        raise OptionError(
            "The last message calls a tool. Add its result, with the role tool.", option="messages"
        )
    return turns + results


def _is_plain(entry: object) -> bool:
    """Whether a message has only a usual role and a string, so that nothing else needs checking."""
    if not isinstance(entry, dict) or len(entry) != 2:
        return False
    return entry.get("role") in _PLAIN_ROLES and isinstance(entry.get("content"), str)


def _read_message(message: OptionReader, is_last: bool) -> _CheckedMessage:
    role = message.choice("role", None, _ROLES)
    message.text("name", "")  # the templates have no place for it
    message.ignore("tool_name", *_CACHE_HINTS)
    require_neutral(message, "images", [])  # Ollama
    require_neutral(message, "audio")
    require_neutral(message, "raw", False)  # RWKV-Runner
    # DeepSeek and RWKV-Runner mark the message that the reply is to continue.
    is_continued = is_last and role == "assistant"
    require_neutral(message, "prefix", is_continued)

    if role == "assistant":
        checked = _read_reply(message)
    elif role in _RESULT_ROLES:
        turn = ChatMessage(role, _read_content(message, required=role == "tool"))
        checked = _CheckedMessage(turn, answered_call_id=message.text("tool_call_id", ""))
    else:
        content = _read_content(message, required=True)
        checked = _CheckedMessage(ChatMessage("system" if role == "developer" else role, content))
    message.finish()
    return checked


def _read_reply(message: OptionReader) -> _CheckedMessage:
    """An assistant's message, with its calls written into its text."""
    content = _read_content(message, required=False)
    refusal = message.text("refusal", "")
    thoughts = [message.text(key, "") for key in _THOUGHT_KEYS]
    calls = _read_calls(message)
    message.ignore(*_REPLY_EXTRAS)

    text = content or refusal
    if calls:
        written = write_calls([(call.name, call.arguments) for call in calls])
        text = f"{text.rstrip()}\n{written}"
    thought = max(thoughts, key=len)  # a client may repeat it under several keys
    return _CheckedMessage(ChatMessage("assistant", text, thought), calls)


def _read_calls(message: OptionReader) -> list[_Call]:
    path = message.path("tool_calls")
    calls = []
    for entry in listed(path, message.take("tool_calls", []), "a list", MAX_MESSAGES):
        call = message.reader_for(entry, f"{path}[]")
        call.choice("type", "function", ("function",))
        calls.append(_read_function_call(call.nested("function"), call.text("id", "")))
        call.ignore("index", *_CACHE_HINTS, *_REPLY_EXTRAS)
        call.finish()
    if message.has("function_call"):
        calls.append(_read_function_call(message.nested("function_call"), call_id=""))
    return calls


def _read_function_call(function: OptionReader, call_id: str) -> _Call:
    name = function.text("name")
    if isinstance(function.peek("arguments"), dict):  # as Ollama gives them
        arguments = json_text(function.take("arguments"), function.path("arguments"))
    else:
        arguments = function.text("arguments", "")
    function.ignore("parsed_arguments", "index")
    function.finish()
    return _Call(call_id, name, arguments)


def _read_content(message: OptionReader, required: bool) -> str:
    content = message.take("content", None if required else "")
    if isinstance(content, str):
        return content
    path = message.path("content")
    parts = listed(path, content, "a string or a list of text parts", MAX_MESSAGES)
    texts = [_read_part(message, part, f"{path}[]") for part in parts]
    return "\n".join(text for text in texts if text is not None)


def _read_part(message: OptionReader, value: Any, path: str) -> str | None:
    """The text of one part of a message's content. None for a thought, which a history omits."""
    if isinstance(value, str):
        return value
    part = message.reader_for(value, path)
    kind = part.text("type").lower()
    if kind in _THOUGHT_PARTS:
        return None
    if kind not in _TEXT_PARTS:
        raise unsupported(path, f"its type is {kind[:80]}, and the model reads only text.")
    text = part.text(_TEXT_PARTS[kind])
    part.ignore("annotations", *_CACHE_HINTS)
    part.finish()
    return text
