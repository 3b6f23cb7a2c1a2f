"""Turns and a row's settings, put together as the chat request that they stand for."""

from dataclasses import dataclass
from typing import Any

from rwkv_web.errors import OptionError
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.tool_calls import write_result
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.keys import finish_nested
from rwkv_web.tuning.datasets.rows.messages import Turn, is_list_of_messages, read_turns
from rwkv_web.tuning.datasets.rows.tools import take_tool_options

CHAT_KEYS = ("messages", "conversations", "conversation")
SYSTEM_KEYS = ("system", "system_prompt", "system_message")
REQUEST_KEYS = ("tools", "functions", "enable_thinking", "reasoning_effort", "chat_template_kwargs")
# Beside a chat or a text, these would be parts of the example that it lacks.
_PROMPT_AND_REPLY_KEYS = (
    "instruction",
    "prompt",
    "context",
    "input",
    "query",
    "output",
    "response",
    "completion",
)

_SWITCH_WORDS = {"on": True, "off": False}


@dataclass(frozen=True)
class ChatSettings:
    """What holds for all the rows of an input."""

    template: str
    system: str  # for each chat that has none of its own
    joins_strings: bool = False  # whether a pair of plain strings is two texts, and not two chats

    def splits_instruction(self, system: str) -> bool:
        """Whether Alpaca's instruction and input become two turns, given the chat's system text."""
        return self.template == "instruction" and not system


@dataclass(frozen=True)
class ChatRow:
    """A chat as a request would give it, and which of its replies are learnt."""

    messages: list[dict[str, Any]]  # in OpenAI's current form. The last is a reply.
    scored: list[bool]  # for each of the assistant's messages
    options: dict[str, Any]  # of the request: its tools, and how to think
    is_cut_short: bool = False  # whether the last reply is scored without a stop after it

    @property
    def system(self) -> str:
        first = self.messages[0]
        return str(first["content"]) if first["role"] == "system" else ""


def take_messages(row: Fields, key: str) -> list[Turn]:
    """The turns of the chat under `key`, after those of any `history`."""
    turns = read_turns(row.take_list("history", "a list of pairs"), "history")
    return turns + read_turns(row.take_list(key, "a list of messages"), key)


def refuse_missing_parts(row: Fields, whole: str | list[Turn], whole_key: str) -> None:
    """A prompt, a reply or a chat beside a chat or a text must be a copy of something in it."""
    if not isinstance(whole, str):
        whole = "\n".join(turn.thought + turn.text for turn in whole)
    for key in (*_PROMPT_AND_REPLY_KEYS, *CHAT_KEYS):
        if key in row.unread():
            value = row.take(key)
            texts = [str(value)]
            if is_list_of_messages(value):
                texts = [turn.text for turn in read_turns(list(value), key)]
            if not all(text.strip() in whole for text in texts):
                raise row.error(
                    key, f"holds something that {whole_key} lacks. Keep one of the two."
                )


def take_system(row: Fields) -> str:
    system = ""
    for key in SYSTEM_KEYS:
        text = row.take_text(key)
        if system and text.strip() not in ("", system.strip()):
            raise row.error(key, "holds a second system prompt, which differs. Keep one of them.")
        if text.strip():
            system = text
    return system


def take_request_options(row: Fields) -> dict[str, Any]:
    """What a row says of its prompt besides the messages: the tools, and whether to think."""
    options = take_tool_options(row) | _take_thinking(row)
    if "chat_template_kwargs" in row:  # TRL's and ms-swift's
        arguments = Fields(row.take_json("chat_template_kwargs") or {}, "chat_template_kwargs")
        options |= _take_thinking(arguments)
        finish_nested(arguments)
    if "reasoning_effort" in options:  # which says more than on or off
        options.pop("thinking", None)
    return options


def build_chat(turns: list[Turn], system: str, options: dict[str, Any]) -> ChatRow:
    """The chat up to its last scored reply. A system message among the turns outranks `system`."""
    turns = _join_replies(turns)
    replies = [index for index, turn in enumerate(turns) if turn.role == "assistant"]
    if not replies:
        raise OptionError("It has no reply to learn from. Add a message with the role assistant.")
    scored_replies = [index for index in replies if _is_scored(turns[index])]
    turns = turns[: (scored_replies or replies)[-1] + 1]

    messages = _as_openai_messages(turns)
    if system and turns[0].role != "system":
        messages.insert(0, {"role": "system", "content": system})
    scored = [_is_scored(turn) for turn in turns if turn.role == "assistant"]
    return ChatRow(messages, scored, options)


def _take_thinking(fields: Fields) -> dict[str, Any]:
    options = {}
    for key in ("enable_thinking", "thinking", "reasoning"):
        switch = fields.peek(key)
        if isinstance(switch, str):
            switch = _SWITCH_WORDS.get(switch.strip().lower())
        if isinstance(switch, bool):
            fields.take(key)
            options["thinking"] = "full" if switch else "off"
    if "enable_thinking" in fields:
        raise fields.wrong("enable_thinking", "true or false", fields.peek("enable_thinking"))
    effort = fields.take_text("reasoning_effort")
    if effort:
        options["reasoning_effort"] = effort
    return options


def _is_scored(reply: Turn) -> bool:
    return reply.mark is None or reply.mark.scored


def _join_replies(turns: list[Turn]) -> list[Turn]:
    """Make one reply of a thought, words and calls that were given as messages of their own."""
    joined: list[Turn] = []
    for turn in turns:
        follows_reply = bool(joined) and joined[-1].role == turn.role == "assistant"
        if follows_reply and (turn.continues_reply or _is_only_thought(joined[-1])):
            _extend_reply(joined[-1], turn)
        else:
            joined.append(turn)
    return joined


def _is_only_thought(reply: Turn) -> bool:
    text = reply.text.strip()
    is_tagged_thought = text.startswith(THOUGHT_OPEN) and text.endswith(THOUGHT_CLOSE)
    return not reply.calls and (is_tagged_thought or (not text and bool(reply.thought)))


def _extend_reply(reply: Turn, more: Turn) -> None:
    if more.mark and more.mark.scored != _is_scored(reply):
        raise OptionError(
            f"Its key {more.path}.{more.mark.key} differs from that of the message before, and the "
            "two make one reply, which is learnt whole or not at all. Give both the same.",
            key=more.mark.key,
        )
    reply.text += more.text
    reply.thought += more.thought
    reply.calls += more.calls


def _as_openai_messages(turns: list[Turn]) -> list[dict[str, Any]]:
    """Each call gets its position as its id, and each result the id of the call that it answers."""
    messages: list[dict[str, Any]] = []
    reply: Turn | None = None  # the one whose calls are being answered
    answered: list[int] = []
    for turn in turns:
        if turn.role != "tool":
            reply = turn if turn.calls else None
            answered = []
            messages.append(_as_openai_message(turn))
        elif reply is None:  # LLaMA-Factory lets a result follow plain words
            messages.append({"role": "user", "content": write_result(turn.text)})
        else:
            position = _answered_call(turn, reply, answered)
            answered.append(position)
            messages.append({"role": "tool", "tool_call_id": str(position), "content": turn.text})
    return messages


def _as_openai_message(turn: Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.thought:
        message["reasoning_content"] = turn.thought
    if turn.calls:
        message["tool_calls"] = [
            {"id": str(position), "function": {"name": call.name, "arguments": call.arguments}}
            for position, call in enumerate(turn.calls)
        ]
    return message


def _answered_call(result: Turn, reply: Turn, answered: list[int]) -> int:
    """The position of the call that a result answers: by id, or else by name, or else by order."""
    calls = reply.calls
    candidates = list(range(len(calls)))
    if result.call_id and any(call.id for call in calls):
        candidates = [n for n in candidates if calls[n].id == result.call_id]
        if not candidates:
            raise OptionError(
                f"Its key {result.path}.tool_call_id is not the id of a call just before it.",
                key="tool_call_id",
            )
    else:
        candidates = [n for n in candidates if calls[n].name == result.tool_name] or candidates
    return next((n for n in candidates if n not in answered), candidates[-1])
