"""Rows with only the keys that rwkv-web 0.1.0 read, to recognise a run that it saved.

A saved run holds a hash of its model and of its encoded examples. That release passed over keys
such as `loss` and `labels`, so the same file now gives another hash. Without those keys it gives
the old one, which proves that the model, the data and the options are still the same.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.tuning.datasets.rows.chat import CHAT_KEYS
from rwkv_web.tuning.datasets.rows.messages import ROLES, is_list_of_messages, is_message

# What the release read. These must not follow today's lists.
_QUESTION_KEYS = ("instruction", "prompt", "context", "input", "query", "question")
_ANSWER_KEYS = ("output", "response", "answer", "completion")
_SETTING_KEYS = ("system", "system_prompt", "tools")
_MESSAGE_KEYS = (
    *("role", "from", "content", "value", "weight"),
    *("reasoning_content", "tool_calls", "tool_call_id"),
)
# It described a row's tools, but did not shape the prompt's end for a call.
_NO_CALLS = {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": []}}}


def as_first_release_read(value: object) -> object:
    """A row from which today's reader makes the example that 0.1.0 made of `value`."""
    if is_list_of_messages(value):
        value = {"messages": value}
    if not isinstance(value, Mapping):
        return value
    row = _only(value, (*CHAT_KEYS, *_QUESTION_KEYS, *_ANSWER_KEYS))
    chat, question, answer = (
        next((row[key] for key in keys if key in row), None)
        for keys in (CHAT_KEYS, _QUESTION_KEYS, _ANSWER_KEYS)
    )
    if chat is None and is_list_of_messages(question) and is_list_of_messages(answer):
        chat = [*question, *answer]  # so the replies within TRL's prompt were learnt too

    if is_list_of_messages(chat) and all(map(is_message, chat)):
        return _only(value, _SETTING_KEYS) | _chat_as_read(chat) | _NO_CALLS
    if question is not None and answer is not None:
        keys = (*_SETTING_KEYS, *_QUESTION_KEYS, "history", "reasoning_content")
        return _only(value, keys) | {"output": answer} | _NO_CALLS
    return _only(value, ("tokens", "text"))


def _chat_as_read(chat: Sequence[Any]) -> dict[str, Any]:
    messages = [_only(message, _MESSAGE_KEYS) for message in chat]
    # Calls, and a thought, were replies of their own. Today they are joined to their neighbour.
    for message in messages:
        if _speaker(message) == "call":
            calls = message.pop(_content_key(message), None)
            message.pop("from", None)
            message.update(role="assistant", tool_calls=calls)
    for message, following in pairwise(messages):
        if _speaker(message) == _speaker(following) == "assistant":
            _drop_thought(message)
    # With a question at its end, a lone reply stays a chat and is not taken for a plain text.
    row: dict[str, Any] = {"messages": [*messages, {"role": "user", "content": ""}]}
    if messages[-1].get("weight") == 0:  # only the last reply had a thought, even if not scored
        row["enable_thinking"] = False
        for message in messages:
            message.pop("reasoning_content", None)
    return row


def _speaker(message: Mapping[str, Any]) -> str | None:
    return ROLES.get(str(message.get("role", message.get("from"))).strip().lower())


def _content_key(message: Mapping[str, Any]) -> str:
    return "content" if "content" in message else "value"


def _drop_thought(reply: dict[str, Any]) -> None:
    """Leave an earlier reply as the history shows it."""
    reply.pop("reasoning_content", None)
    key = _content_key(reply)
    text = reply.setdefault(key, "")
    if isinstance(text, str) and text.lstrip().startswith(THOUGHT_OPEN):
        _, _, reply[key] = text.partition(THOUGHT_CLOSE)


def _only(fields: Mapping[Any, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    lowered = {str(key).strip().lower(): value for key, value in fields.items()}
    return {key: _nan_as_text(lowered[key]) for key in keys if lowered.get(key) is not None}


def _nan_as_text(value: object) -> object:
    """The release wrote out a NaN like any other number, where it now counts as absent."""
    if isinstance(value, float) and math.isnan(value):
        return "nan"
    return value
