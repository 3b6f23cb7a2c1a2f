"""One message of a chat, in the spelling of OpenAI, Hugging Face, ms-swift or LLaMA-Factory."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.keys import finish_nested
from rwkv_web.tuning.datasets.rows.loss_marks import LossMark, take_loss_mark
from rwkv_web.tuning.datasets.rows.tools import ToolCall, read_calls

THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking", "thought")
# A reply that was cut short would teach the model to end there.
CUT_SHORT = LossMark("finish_reason", scored=False)

_ROLE_SPELLINGS = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "model"),
    "call": ("tool_call", "function_call"),  # a reply whose content is the JSON of calls
    "tool": (
        "tool",
        "function",
        "observation",
        "observations",
        "tool_response",
        "function_response",
    ),
}
ROLES = {spelling: role for role, spellings in _ROLE_SPELLINGS.items() for spelling in spellings}

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHT_PARTS = ("reasoning", "thinking")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


@dataclass
class Turn:
    """A message, whichever format it came in."""

    role: str  # system, user, assistant or tool
    path: str  # where it lies in its row, for errors
    text: str = ""
    thought: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    mark: LossMark | None = None
    continues_reply: bool = False  # whether it is more of the assistant's turn before it
    # Of a tool's result: what tells which call it answers.
    call_id: str | None = None
    tool_name: str | None = None


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) and any(str(key).lower() in ("role", "from") for key in value)


def is_list_of_messages(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) and bool(value) and is_message(value[0])


def read_turns(entries: list[Any], path: str) -> list[Turn]:
    """The turns of a list of messages, or of question-and-answer pairs."""
    turns = []
    for index, entry in enumerate(entries):
        entry_path = f"{path}[{index}]"
        if isinstance(entry, list | tuple) and len(entry) == 2:  # as `history` has them
            entry = dict(zip(("user", "assistant"), entry, strict=True))
        fields = Fields(entry, entry_path)
        if not is_message(entry) and fields.first_of(_ROLE_SPELLINGS["user"]):
            turns += _read_pair(fields)
        else:
            turns.append(_read_message(fields))
        finish_nested(fields)
    return turns


def take_thought(fields: Fields) -> str:
    """The thought of a message or a row, under any of its names."""
    thought = ""
    for key in THOUGHT_KEYS:
        text = fields.take_text(key)
        if thought.strip() and text.strip() not in ("", thought.strip()):
            raise fields.error(key, "holds a second thought, which differs. Keep one of them.")
        if text.strip():
            thought = text
    return thought


def _read_pair(pair: Fields) -> list[Turn]:
    """ms-swift's `{"human": ..., "assistant": ...}`."""
    question_key = pair.first_of(_ROLE_SPELLINGS["user"]) or "human"
    answer_key = pair.first_of(_ROLE_SPELLINGS["assistant"])
    question = Turn("user", pair.path, pair.take_text(question_key))
    if answer_key is None:
        return [question]
    answer = Turn("assistant", pair.path, pair.take_text(answer_key), mark=take_loss_mark(pair))
    return [question, answer]


def _read_message(message: Fields) -> Turn:
    role = _take_role(message)
    kind = message.peek("type")
    if kind in (*_THOUGHT_PARTS, *_ROLE_SPELLINGS["call"]):
        raise message.error("type", f"is {kind}. Give it as a content part, or under its own key.")
    content_key = message.first_of(("content", "value", "text"))
    has_other_body = message.first_of(("tool_calls", "function_call", "refusal", *THOUGHT_KEYS))
    if content_key is None and not has_other_body:
        raise message.wrong("content", "a string", None)

    turn = Turn("assistant" if role == "call" else role, message.path)
    if content_key and role == "call":
        _read_call_content(turn, message.take(content_key), message.path_of(content_key))
    elif content_key:
        _read_content(turn, message, content_key)
    if message.peek("text") == turn.text:  # ShareGPT's copy of `value`
        message.take("text")

    name = message.take_text("name")  # only a result needs it: no template shows a speaker's name
    if turn.role == "assistant":
        _read_reply_keys(turn, message)
        return turn
    if role == "tool":
        turn.call_id = message.take_text("tool_call_id") or None
        turn.tool_name = name or message.take_text("tool_name") or None
    _check_not_scored(message)
    return turn


def _take_role(message: Fields) -> str:
    key = message.first_of(("role", "from")) or "role"
    written = message.take(key)
    role = ROLES.get(str(written).strip().lower().replace("-", "_"))
    if role is None:
        raise message.wrong(key, '"system", "user", "assistant" or "tool"', written)
    return role


def _read_content(turn: Turn, message: Fields, key: str) -> None:
    """Content is a string or a list of parts. A tool's result may be any JSON."""
    content = message.peek(key)
    if turn.role == "tool" and not isinstance(content, str) and not _is_list_of_parts(content):
        try:
            turn.text = json.dumps(message.take(key), ensure_ascii=False)
        except (TypeError, ValueError):
            raise message.wrong(key, "a string or JSON", content) from None
    elif isinstance(content, list | tuple):
        for index, part in enumerate(message.take(key)):
            given = {"type": "text", "text": part} if isinstance(part, str) else part
            _read_part(turn, Fields(given, f"{message.path_of(key)}[{index}]"))
    else:
        turn.text = message.take_text(key)


def _is_list_of_parts(content: object) -> bool:
    """Whether a tool's result is content parts, and not a list that the tool returned."""
    if not isinstance(content, list | tuple) or not content:
        return False
    part_types = (*_TEXT_PARTS, "image", "image_url", "audio", "audio_url", "video", "video_url")
    return all(isinstance(part, Mapping) and part.get("type") in part_types for part in content)


def _read_part(turn: Turn, part: Fields) -> None:
    kind = str(part.take("type", "text")).lower()
    key = part.first_of(("text", "value", kind)) or "text"
    if kind in _TEXT_PARTS:
        # A chat request puts a line end between its parts. LLaMA-Factory's `value`s run on.
        separator = "\n" if turn.text and key != "value" else ""
        turn.text += separator + part.take_text(key)
    elif kind in _THOUGHT_PARTS and turn.role == "assistant":
        turn.thought += part.take_text(key)
        part.take("signature")  # which proves to its maker's server that the thought is its own
    elif kind == "tool_call" and turn.role == "assistant":
        turn.calls += read_calls(part.take(key), part.path_of(key))
    else:
        raise part.error(
            "type",
            f"is {kind[:40]}, which cannot be learnt from. A message holds text, and a reply "
            "also reasoning and tool calls.",
        )
    finish_nested(part)


def _read_call_content(turn: Turn, content: object, path: str) -> None:
    """Calls as JSON. LLaMA-Factory allows a thought before them, and tags round them."""
    turn.continues_reply = True
    if not isinstance(content, str):
        turn.calls = read_calls(content, path)
        return
    text = content.strip()
    if text.startswith(THOUGHT_OPEN):
        turn.thought, _, text = text.removeprefix(THOUGHT_OPEN).partition(THOUGHT_CLOSE)
    if text.lstrip().startswith(("{", "[")) or not _TAGGED_CALL.search(text):
        turn.calls = read_calls(text, path)
        return
    turn.text = _TAGGED_CALL.sub("", text).strip()
    for call in _TAGGED_CALL.findall(text):
        turn.calls += read_calls(call, path)


def _read_reply_keys(turn: Turn, message: Fields) -> None:
    """The keys that only an assistant's message has."""
    refusal = message.take_text("refusal")
    turn.text = turn.text or refusal
    for key in ("tool_calls", "function_call"):
        turn.calls += read_calls(message.take_json(key), message.path_of(key))
    message.take("parsed")  # the copy of the content that OpenAI's library adds

    thought_key = message.first_of(THOUGHT_KEYS) or "reasoning_content"
    thought = take_thought(message)
    has_thought = turn.thought.strip() or turn.text.lstrip().startswith(THOUGHT_OPEN)
    if thought and has_thought and thought.strip() not in turn.thought + turn.text:
        raise message.error(thought_key, "holds a thought, and the content another. Keep one.")
    turn.thought = turn.thought or thought

    channel = message.take("channel", "final")  # of OpenAI's Harmony format
    if channel == "analysis":
        turn.thought += turn.text
        turn.text = ""
    elif channel not in ("final", "commentary"):
        raise message.wrong("channel", '"analysis", "commentary" or "final"', channel)

    turn.mark = take_loss_mark(message)
    is_cut_short = message.take("finish_reason") in ("length", "content_filter")
    if is_cut_short and (turn.mark is None or turn.mark.scored):
        turn.mark = CUT_SHORT


def _check_not_scored(message: Fields) -> None:
    """Only replies are learnt, so a mark that asks for more is refused."""
    # ms-swift reads these two on replies only.
    message.take("loss")
    message.take("loss_scale")
    mark = take_loss_mark(message)
    if mark and mark.scored:
        raise message.error(
            mark.key,
            "asks to learn a message that is no reply. Set it to 0, or give the row as text.",
        )
