"""The shapes in which people hold an example, each read as a text, a chat or token ids.

A row may also be a pair of those, one chosen and one rejected (`pairs.py`).

Every key is applied, refused by name, or judged unable to change what is taught (`keys.py`).
"""

from collections.abc import Mapping
from dataclasses import dataclass

from rwkv_web.errors import OptionError
from rwkv_web.notices import some_of
from rwkv_web.serving.options import wrong
from rwkv_web.tuning.datasets.rows.chat import (
    CHAT_KEYS,
    ChatRow,
    ChatSettings,
    build_chat,
    refuse_missing_parts,
    take_messages,
    take_request_options,
    take_system,
)
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.datasets.rows.keys import finish_row, refuse_half_pair, refuse_other_kinds
from rwkv_web.tuning.datasets.rows.loss_marks import LossMark, check_feedback, take_loss_mark
from rwkv_web.tuning.datasets.rows.messages import Turn, is_list_of_messages, is_message
from rwkv_web.tuning.datasets.rows.pairs import (
    REJECTED_KEYS,
    ChatPair,
    TextPair,
    is_pair,
    take_pair,
)
from rwkv_web.tuning.datasets.rows.question_answer import (
    ANSWER_KEYS,
    QUESTION_KEYS,
    take_answer,
    take_question,
)
from rwkv_web.tuning.datasets.rows.token_ids import take_token_example
from rwkv_web.tuning.example import Example, Pair

__all__ = [
    "ChatPair",
    "ChatRow",
    "ChatSettings",
    "Content",
    "Row",
    "TextPair",
    "check_wrapper",
    "is_example",
    "is_message",
    "read_row",
]

_EXAMPLE_KEYS = (*CHAT_KEYS, *QUESTION_KEYS, *REJECTED_KEYS, "text", "tokens", "input_ids")

# A text, a chat or token ids, and then a pair of each.
Content = str | ChatRow | Example | TextPair | ChatPair | Pair


@dataclass(frozen=True)
class Row:
    """What a row teaches."""

    content: Content
    unknown_keys: list[str]  # which were not used

    @property
    def system(self) -> str | None:
        """The system prompt of a chat, which may be empty. None if the row is no chat."""
        chat = self.content.chosen if isinstance(self.content, ChatPair) else self.content
        return chat.system if isinstance(chat, ChatRow) else None


def is_example(value: Mapping[str, object]) -> bool:
    """Whether an object has the keys of an example, and so is no wrapper round a list of them."""
    return any(key.strip().lower() in _EXAMPLE_KEYS for key in value)


def check_wrapper(beside_rows: Mapping[str, object]) -> None:
    """Refuse a key beside a list of rows that could change what they teach, such as `system`."""
    finish_row(Fields(beside_rows))


def read_row(value: object, vocab: int, settings: ChatSettings) -> Row:
    """Read a row in any known format, for a model of `vocab` tokens."""
    if is_list_of_messages(value):
        value = {"messages": value}
    if not isinstance(value, Mapping):
        raise wrong("An example", 'an object such as {"text": "..."}', value)
    row = Fields(value)
    refuse_other_kinds(row)
    last_reply_only = _take_loss_strategy(row)
    mark = take_loss_mark(row)
    content: Content
    if is_pair(row):
        content = take_pair(row, vocab, settings)
    else:
        refuse_half_pair(row)
        content = _take_content(row, vocab, settings, last_reply_only)
    if mark and not mark.scored:
        content = Example.whole([])
    return Row(content, finish_row(row))


def _take_loss_strategy(row: Fields) -> bool:
    """Whether ms-swift's `loss_scale` asks to learn only from the last round of a chat."""
    if not isinstance(row.peek("loss_scale"), str):
        return False
    strategy = row.take("loss_scale")
    if strategy not in ("", "default", "last_round"):
        raise row.wrong("loss_scale", '"default" or "last_round"', strategy)
    return bool(strategy == "last_round")


def _take_content(
    row: Fields, vocab: int, settings: ChatSettings, last_round_only: bool
) -> str | ChatRow | Example:
    question_key = row.first_of(QUESTION_KEYS)
    answer_key = row.first_of(ANSWER_KEYS)
    if row.first_of(CHAT_KEYS) or (question_key and answer_key):
        return _take_chat(row, settings, last_round_only)
    if "tokens" in row and ("text" not in row or _holds_ids(row.peek("tokens"))):
        return take_token_example(row, "tokens", vocab)
    if "text" in row:
        text = row.take_text("text")
        refuse_missing_parts(row, text, "text")
        return text
    if "input_ids" in row:
        return take_token_example(row, "input_ids", vocab)
    if question_key:
        raise OptionError(f"It has {question_key} but no reply. Add one, as output or response.")
    found = f"the keys {some_of(row.unread())}" if row.unread() else "no values"
    raise OptionError(
        f"It has {found}. An example has text, messages, conversations, instruction and output, "
        "query and response, chosen and rejected, or tokens."
    )


def _take_chat(row: Fields, settings: ChatSettings, last_round_only: bool) -> str | ChatRow:
    own_system = take_system(row)
    system = own_system or settings.system
    options = take_request_options(row)
    chat_key = row.first_of(CHAT_KEYS)
    if chat_key:
        turns = _take_whole_chat(row, chat_key)
    else:
        as_instruction = settings.splits_instruction(system)
        turns = take_question(row, as_instruction=as_instruction) + take_answer(row)
    row.take("text")  # a copy of the chat, in some other model's template

    if last_round_only:
        _unscore_earlier_rounds(turns)
    chat = build_chat(turns, system, options)
    check_feedback(row)
    if _is_pretraining_text(turns) and not own_system and not options["tools"]:
        return turns[-1].text
    return chat


def _take_whole_chat(row: Fields, key: str) -> list[Turn]:
    turns = take_messages(row, key)
    awaits_reply = bool(turns) and turns[-1].role != "assistant"
    if awaits_reply and row.first_of(("output", "response", "completion")):
        turns += take_answer(row)
    refuse_missing_parts(row, turns, key)
    return turns


def _unscore_earlier_rounds(turns: list[Turn]) -> None:
    last_question = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
    for turn in turns[:last_question]:
        turn.mark = turn.mark or LossMark("loss_scale", scored=False)


def _is_pretraining_text(turns: list[Turn]) -> bool:
    """Whether a chat is one plain reply and nothing else, which is how ms-swift writes a text."""
    reply = turns[0]
    is_plain = not reply.thought and not reply.calls and (reply.mark is None or reply.mark.scored)
    return len(turns) == 1 and is_plain


def _holds_ids(tokens: object) -> bool:
    """Beside a text, `tokens` may also be a count, or the text's words."""
    return isinstance(tokens, list | tuple) and not any(isinstance(t, str) for t in tokens[:1])
