"""Rows of preference data, each with a chosen and a rejected reply to one prompt.

TRL, LLaMA-Factory, ms-swift and OpenAI differ in their keys, and in whether the prompt stands
apart or is repeated at the start of both sides.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.errors import OptionError
from rwkv_web.text.templates import unix_lines
from rwkv_web.tuning.datasets.rows.chat import (
    CHAT_KEYS,
    REQUEST_KEYS,
    SYSTEM_KEYS,
    ChatRow,
    ChatSettings,
    build_chat,
    refuse_missing_parts,
    take_messages,
    take_request_options,
    take_system,
)
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.keys import finish_nested
from rwkv_web.tuning.datasets.rows.loss_marks import LossMark
from rwkv_web.tuning.datasets.rows.messages import CUT_SHORT, Turn, is_message, read_turns
from rwkv_web.tuning.datasets.rows.question_answer import ANSWER_KEYS, QUESTION_KEYS, take_question
from rwkv_web.tuning.datasets.rows.token_ids import take_labelled_pair, take_token_pair
from rwkv_web.tuning.example import Pair

# For each key of a rejected reply, those that the chosen one may have beside it.
_CHOSEN_KEYS = {
    "rejected": ("chosen",),
    "non_preferred_output": ("preferred_output",),  # OpenAI's
    "rejected_messages": ("chosen_messages", "messages"),  # LLaMA-Factory's, and ms-swift's
    "rejected_response": ("chosen_response", *ANSWER_KEYS, "messages"),  # ms-swift's
    "rejected_ids": ("chosen_ids",),  # what TRL stores once it has tokenized a dataset
    "rejected_input_ids": ("chosen_input_ids",),
}
REJECTED_KEYS = tuple(_CHOSEN_KEYS)

_CHAT_ONLY_KEYS = frozenset(
    (*CHAT_KEYS, *QUESTION_KEYS, *SYSTEM_KEYS, *REQUEST_KEYS, "history")
) - {"prompt"}

# A chat as one text, with the labels of Anthropic's hh-rlhf or of RWKV's own template.
_TRANSCRIPT_START = re.compile(r"\s*(System|Human|User):.*\n\nAssistant:", re.DOTALL)
_TRANSCRIPT_LABEL = re.compile(r"(?:\A\s*|\n\n)(System|Human|User|Assistant):")
_JSON_OF_MESSAGES = re.compile(r'\s*\[\s*\{.*"(role|from)"\s*:\s*"(assistant|gpt)"', re.DOTALL)


@dataclass(frozen=True)
class ChatPair:
    """Two chats that are the same up to the replies that are compared."""

    chosen: ChatRow
    rejected: ChatRow


@dataclass(frozen=True)
class TextPair:
    """Two ways to go on with a text. Without a prompt, they begin with it."""

    prompt: str
    chosen: str
    rejected: str


class _Side(NamedTuple):
    """The chosen or the rejected side, as its row has it."""

    key: str
    value: Any


def is_pair(row: Fields) -> bool:
    return row.first_of(REJECTED_KEYS) is not None or _lists_both_replies(row)


def take_pair(row: Fields, vocab: int, settings: ChatSettings) -> ChatPair | TextPair | Pair:
    """A row for which `is_pair` holds, as chats, texts or token ids."""
    if "chosen_labels" in row and _side_keys(row) == ("chosen_input_ids", "rejected_input_ids"):
        return take_labelled_pair(row, vocab)
    strings = _peek_strings(row)
    chosen, rejected = _take_sides(row)
    if _holds_ids(chosen.value) or _holds_ids(rejected.value):
        return take_token_pair(row, chosen.value, rejected.value, vocab)
    if _is_json_of_messages(chosen.value) and _is_json_of_messages(rejected.value):
        raise row.error(chosen.key, "holds messages as a string of JSON. Give them as a list.")

    if strings and (transcripts := _transcripts_of(strings)):
        row.take("prompt")
        chosen = _Side(chosen.key, _transcript_messages(transcripts[0]))
        rejected = _Side(rejected.key, _transcript_messages(transcripts[1]))
    elif strings and (settings.joins_strings or not strings.prompt):
        row.take("prompt")
        return strings
    return _take_chat_pair(row, chosen, rejected, settings)


def strings_run_on(row: Fields) -> bool | None:
    """Whether a row's three strings look written to be joined, unlike a question and answers.

    None for any other row.
    """
    strings = _peek_strings(row)
    if strings is None or not strings.prompt or _transcripts_of(strings):
        return None
    replies = strings.chosen, strings.rejected
    return strings.prompt[-1].isspace() or all(not reply[:1].strip() for reply in replies)


def _peek_strings(row: Fields) -> TextPair | None:
    """The prompt, if any, and the two sides, if they are strings and nothing speaks of a chat."""
    prompt = row.peek("prompt") or ""
    sides = [row.peek(key) for key in _side_keys(row) or ()]
    are_strings = bool(sides) and all(isinstance(each, str) for each in (prompt, *sides))
    if are_strings and _CHAT_ONLY_KEYS.isdisjoint(row.unread()):
        return TextPair(prompt, *sides)
    return None


def _lists_both_replies(row: Fields) -> bool:
    """Whether `output` is the chosen reply and then the rejected one, as LLaMA-Factory once had."""
    output = row.peek("output")
    # Without LLaMA-Factory's `instruction`, the two may well be answers that are both right.
    has_list = "instruction" in row and isinstance(output, list | tuple)
    return has_list and [type(each) for each in output] == [str, str]


def _side_keys(row: Fields) -> tuple[str, str] | None:
    """The keys of the chosen and the rejected side, if each has one."""
    rejected_key = row.first_of(REJECTED_KEYS)
    if rejected_key is None:
        return None
    chosen_key = row.first_of(_CHOSEN_KEYS[rejected_key])
    if chosen_key is None:
        missing = _CHOSEN_KEYS[rejected_key][0]
        raise row.error(rejected_key, f"is half of a pair. Add the better reply, as {missing}.")
    return chosen_key, rejected_key


def _take_sides(row: Fields) -> list[_Side]:
    keys = _side_keys(row)
    if keys is None:
        return [_Side(f"output[{n}]", reply) for n, reply in enumerate(row.take("output"))]
    return [_Side(key, row.take(key)) for key in keys]


def _holds_ids(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, int | np.integer) for item in value[:1])
    return isinstance(value, np.ndarray)


def _is_json_of_messages(value: object) -> bool:
    """Whether a table's export has turned a list of messages into a string."""
    return isinstance(value, str) and bool(_JSON_OF_MESSAGES.match(value))


def _transcripts_of(strings: TextPair) -> list[str] | None:
    """Each side as the text of a whole chat, if both are. They may repeat the prompt."""
    texts = []
    for side in (strings.chosen, strings.rejected):
        repeats_prompt = _TRANSCRIPT_START.match(unix_lines(side)) and strings.prompt in side
        texts.append(unix_lines(side if repeats_prompt else strings.prompt + side))
    return texts if all(_TRANSCRIPT_START.match(text) for text in texts) else None


def _transcript_messages(text: str) -> list[dict[str, str]]:
    _, *pieces = _TRANSCRIPT_LABEL.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": label, "content": content.strip()} for label, content in turns]


def _take_chat_pair(
    row: Fields, chosen: _Side, rejected: _Side, settings: ChatSettings
) -> ChatPair:
    request = row
    if isinstance(row.peek("input"), Mapping):  # OpenAI's, which holds a whole request
        request = Fields(row.take("input"), "input")
    system = take_system(request) or settings.system
    options = take_request_options(request)

    chosen_turns = _read_side(chosen)
    rejected_turns = _read_side(rejected)
    if not _holds_prompt(request, chosen_turns):
        prompt = _take_prompt(request, settings.splits_instruction(system), chosen_turns)
    else:
        if len(rejected_turns) == 1:  # ms-swift's, which stands in for the last reply
            rejected_turns = chosen_turns[:-1] + rejected_turns
        refuse_missing_parts(request, chosen_turns, chosen.key)
        shared = _shared_turns(chosen_turns, rejected_turns)
        prompt = chosen_turns[:shared]
        chosen_turns = chosen_turns[shared:]
        rejected_turns = rejected_turns[shared:]
    if request is not row:
        finish_nested(request)
    row.take("text")  # a copy of the chat, in some other model's template

    if chosen_turns[0].role != "assistant" or rejected_turns[0].role != "assistant":
        raise row.error(
            rejected.key, f"and {chosen.key} are not replies to one prompt. Give both the same."
        )
    return ChatPair(
        _build_side(prompt, chosen_turns, system, options),
        _build_side(prompt, rejected_turns, system, options),
    )


def _read_side(side: _Side) -> list[Turn]:
    """A side is a reply's text, one message, or a list of messages."""
    key, value = side
    if is_message(value):
        return read_turns([value], key)
    if isinstance(value, list | tuple) and value:
        return read_turns(list(value), key)
    return [Turn("assistant", key, Fields({key: value}).take_text(key))]


def _holds_prompt(row: Fields, side: list[Turn]) -> bool:
    """Whether a side is a whole chat. Even the assistant may open one, in a row with no prompt."""
    if side[0].role != "assistant":
        return True
    has_question = any(turn.role == "user" for turn in side)
    return has_question and row.first_of((*CHAT_KEYS, *QUESTION_KEYS)) is None


def _take_prompt(row: Fields, as_instruction: bool, chosen: list[Turn]) -> list[Turn]:
    chat_key = row.first_of(CHAT_KEYS)
    if chat_key:
        turns = take_messages(row, chat_key)
        if turns and turns[-1].role == "assistant" and turns[-1].text == chosen[-1].text:
            turns.pop()  # the chat is there for ordinary tuning, with the chosen reply
        if not turns or turns[-1].role == "assistant":
            raise row.error(chat_key, "must end with the question that the two replies answer.")
    elif row.first_of(QUESTION_KEYS):
        turns = take_question(row, as_instruction=as_instruction)
    else:
        raise OptionError("It has two replies but no prompt. Add one, as prompt.", key="prompt")
    refuse_missing_parts(row, turns + chosen, "the pair")
    return turns


def _shared_turns(chosen: list[Turn], rejected: list[Turn]) -> int:
    """How many turns both sides begin with. Each side keeps at least its last."""
    most = min(len(chosen), len(rejected)) - 1
    for index in range(most):
        if replace(chosen[index], path="") != replace(rejected[index], path=""):
            return index
    return most


def _build_side(
    prompt: list[Turn], replies: list[Turn], system: str, options: dict[str, object]
) -> ChatRow:
    """The prompt's own replies are only read. A last reply that was cut short is still scored."""
    turns = [replace(turn, mark=LossMark("prompt", scored=False)) for turn in prompt] + replies
    is_cut_short = turns[-1].mark == CUT_SHORT
    if is_cut_short:
        turns[-1] = replace(turns[-1], mark=None)
    return replace(build_chat(turns, system, options), is_cut_short=is_cut_short)
