"""The shapes in which people hold an example, each brought to a text, a chat or token ids."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.errors import OptionError
from rwkv_web.notices import some_of
from rwkv_web.runtime.inputs import token_ids
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import OptionReader, listed, wrong
from rwkv_web.serving.requests import MAX_MESSAGES, read_messages, read_tools, with_tools
from rwkv_web.text.templates import Message
from rwkv_web.tuning.data_files import is_message

EXPORT, EXPORT_VERSION = "rwkv-web-chats", 1  # the page's

_CHATS = ("messages", "conversations", "conversation")
# A question is all of these that a row has, in this order.
_QUESTIONS = ("instruction", "prompt", "context", "input", "query", "question")
_SYSTEMS = ("system", "system_prompt")
_ANSWERS = ("output", "response", "answer", "completion")
_WRAPPERS = ("data", "examples", "train")
_SPEAKERS = {"human": "user", **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")}
_SPEAKERS |= {"observation": "tool"}
_OF_MESSAGE = ("reasoning_content", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class ChatRow:
    messages: list[Message]
    unscored: frozenset[int] = frozenset()  # replies with OpenAI's `weight: 0`, counted from 0


Row = str | ChatRow | NDArray[np.uint32]


def unwrapped(place: str, value: Any) -> Iterator[tuple[str, Any]]:
    """One value of a file may hold many examples: the page's export, or `{"data": [...]}`."""
    fields = value if isinstance(value, dict) else {}
    if fields.get("format") == EXPORT:
        if fields.get("version") != EXPORT_VERSION:
            raise OptionError("These chats are of another version. Update rwkv-web.")
        for number, chat in enumerate(listed("chats", fields.get("chats"), "a list", 1 << 30), 1):
            shown = _shown_branch(chat)
            if any(message["role"] == "assistant" for message in shown):
                yield f"chat {number}", {"system": chat.get("system"), "messages": shown}
    elif not any(key in fields for key in (*_CHATS, *_QUESTIONS, "text", "tokens")) and (
        inner := next((fields[key] for key in _WRAPPERS if isinstance(fields.get(key), list)), None)
    ):
        yield from ((f"example {number}", row) for number, row in enumerate(inner, 1))
    else:
        yield place, value


def read_row(value: object, vocab: int, template: str) -> Row:
    """Keys of no meaning here, such as an id or a category, are passed over."""
    if isinstance(value, list | tuple) and value and is_message(value[0]):
        value = {"messages": value}
    if not isinstance(value, Mapping):
        raise wrong("An example", 'an object such as {"text": "..."}', value)
    row = _fields(value)
    row["system"] = next((_text(row, key) for key in _SYSTEMS if row.get(key)), None)
    row = _fields(row)
    if row.get("label") is False:
        raise OptionError("Its label is false, which marks a reply to avoid. Leave such rows out.")
    if chat := next((key for key in _CHATS if key in row), None):
        return _chat(listed(chat, row[chat], "a list of messages", MAX_MESSAGES), row)
    question = next((key for key in _QUESTIONS if key in row), None)
    answer = next((key for key in _ANSWERS if key in row), None)
    if question and answer:
        return _chat(_turns(row, question, answer, template), row)
    if "tokens" in row and not ("text" in row and _holds_words(row["tokens"])):
        return token_ids(row["tokens"], vocab)
    if "text" in row and not answer:
        return _text(row, "text")
    if question:
        raise OptionError(f"It has {question} but no reply. Add one, as output or response.")
    raise OptionError(
        f"It has {f'the keys {some_of(map(str, row))}' if row else 'no values'}. An example has "
        "text, messages, conversations, instruction and output, query and response, or tokens."
    )


def _fields(value: Mapping[Any, Any]) -> dict[str, Any]:
    """A table's export has null wherever a row lacks a column."""
    return {str(key).strip().lower(): item for key, item in value.items() if item is not None}


def _turns(row: dict[str, Any], question: str, answer: str, template: str) -> list[Any]:
    if isinstance(row[question], list) and isinstance(row[answer], list):  # TRL's
        return [*row[question], *row[answer]]
    turns = []
    for pair in listed("history", row.get("history") or [], "a list of pairs", MAX_MESSAGES):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise wrong("Each entry of history", "a question and its answer", pair)
        turns += [("user", pair[0]), ("assistant", pair[1])]
    parts = [_text(row, key).strip() for key in _QUESTIONS if key in row]
    first, *more = dict.fromkeys(filter(None, parts)) or [""]
    if more and template == "instruction" and not turns and not row.get("system"):
        turns += [("system", first), ("user", "\n".join(more))]  # its Instruction and its Input
    else:
        turns.append(("user", "\n".join([first, *more])))
    thought = {key: row[key] for key in ["reasoning_content"] if key in row}
    reply = {"role": "assistant", "content": _text(row, answer), **thought}
    return [*({"role": role, "content": content} for role, content in turns), reply]


def _chat(entries: Sequence[Any], row: dict[str, Any]) -> ChatRow:
    messages, weights = [], []
    for index, entry in enumerate(entries):
        if not isinstance(entry, Mapping):
            raise wrong(f"messages[{index}]", "an object", entry)
        given = _fields(entry)
        role = str(given.get("role", given.get("from", ""))).strip().lower()
        role, content = _SPEAKERS.get(role, role), given.get("content", given.get("value"))
        if role == "function_call":  # LLaMA-Factory's, which an observation answers
            role, given["tool_calls"], content = "assistant", [_call(content, index)], None
        if role == "tool":
            given.setdefault("tool_call_id", str(index - 1))
        if content is None and not given.get("tool_calls"):
            raise wrong(f"messages[{index}].content", "a string", None)
        kept = {key: given[key] for key in _OF_MESSAGE if given.get(key)}
        messages.append({"role": role or None, "content": content, **kept})
        weights += [given.get("weight", 1)] * (role == "assistant")
    if not weights:
        raise OptionError("It has no reply to learn from. Add a message with the role assistant.")
    if any(weight not in (0, 1) for weight in weights):
        raise OptionError("A reply's weight must be 1, or 0 to leave it unscored.")
    # A request may not end with a call of a tool, and an example may.
    read = read_messages([*messages, {"role": "user", "content": ""}])[:-1]
    if row.get("system") and read[0].role != "system":
        read.insert(0, Message("system", _text(row, "system")))
    offered = _parsed("tools", row.get("tools") or [])
    if isinstance(offered, list):  # LLaMA-Factory lists bare functions
        offered = [{"type": "function", "function": t} if _is_bare(t) else t for t in offered]
    tools = read_tools(OptionReader({"tools": offered or None}))[0]
    return ChatRow(with_tools(read, tools), frozenset(n for n, w in enumerate(weights) if not w))


def _is_bare(tool: object) -> bool:
    return isinstance(tool, Mapping) and "name" in tool


def _call(written: object, index: int) -> dict[str, Any]:
    call = OptionReader(_parsed("function_call", written), "function_call")
    function = {"name": call.text("name"), "arguments": json.dumps(call.take("arguments", {}))}
    return {"id": str(index), "type": "function", "function": function}


def _parsed(name: str, value: object) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        raise wrong(name, "JSON", value) from None


def _shown_branch(chat: Any) -> list[dict[str, Any]]:
    """The page keeps every edit as a branch, and shows the one that ends in `leaf`."""
    try:
        by_id = {message["id"]: message for message in chat["messages"]}
        path, at = [], chat.get("leaf")
        while at is not None:
            path.append(message := by_id.pop(at))
            at = message["parent"]
        return [turn for message in reversed(path) for turn in _as_read(message)]
    except (TypeError, LookupError, AttributeError):
        raise OptionError("These chats are damaged. Export them again.") from None


def _as_read(message: Any) -> Iterator[dict[str, Any]]:
    """As `web/app/chat/prompt.ts` has it. A reply that was cut short would teach a wrong end."""
    if documents := message.get("documents"):
        yield {
            "role": "user",
            "content": "\n".join(f"{d['name']}:\n{d['text']}" for d in documents),
        }
        yield {"role": "assistant", "content": "OK.", "weight": 0}
    said = {key: message[key] for key in ("role", "content")}
    weight = int(message.get("ending") in (None, "stop"))
    yield said | {"reasoning_content": message.get("thought"), "weight": weight}


def _text(row: dict[str, Any], key: str) -> str:
    if type(value := row[key]) in (int, float):  # as a spreadsheet exports the answer 42
        return str(value)
    if not isinstance(value, str):
        raise wrong(key, "a string", value)
    return value


def _holds_words(tokens: object) -> bool:
    return not isinstance(tokens, list | tuple) or any(isinstance(t, str) for t in tokens[:1])
