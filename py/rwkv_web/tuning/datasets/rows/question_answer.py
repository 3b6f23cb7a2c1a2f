"""Rows with a question and an answer in columns: Alpaca's, ms-swift's and TRL's."""

from rwkv_web.tuning.datasets.rows.fields import Fields, is_empty
from rwkv_web.tuning.datasets.rows.loss_marks import LossMark
from rwkv_web.tuning.datasets.rows.messages import (
    Turn,
    is_list_of_messages,
    read_turns,
    take_thought,
)

# The question is all of these that a row has, joined in this order.
QUESTION_KEYS = ("instruction", "prompt", "context", "input", "query", "question", "problem")
# The answer is the first of these that a row has.
ANSWER_KEYS = (
    "output",
    "response",
    "answer",
    "completion",
    "solution",
    "target",
    "targets",
    "answers",
    "answer_key",
    "content",
)


def take_question(row: Fields, *, as_instruction: bool) -> list[Turn]:
    """The turns before the answer. With `as_instruction`, a first part becomes the system text."""
    turns = read_turns(row.take_list("history", "a list of pairs"), "history")
    parts: list[str] = []
    for key in QUESTION_KEYS:
        if is_list_of_messages(row.peek(key)):
            turns += _take_prompt_messages(row, key)
            continue
        text = row.take_text(key).strip()
        if text and text not in parts:
            parts.append(text)

    if turns and turns[-1].role in ("user", "tool"):  # the question was given as messages
        if parts and not all(part in turns[-1].text for part in parts):
            turns.append(Turn("user", "", "\n".join(parts)))
        return turns
    if as_instruction and len(parts) > 1 and not turns:
        return [Turn("system", "", parts[0]), Turn("user", "", "\n".join(parts[1:]))]
    return [*turns, Turn("user", "", "\n".join(parts))]


def take_answer(row: Fields) -> list[Turn]:
    """The reply, or the messages that a completion consists of."""
    present = [key for key in ANSWER_KEYS if key in row]
    filled = [key for key in present if not is_empty(row.peek(key))]
    key, *other_keys = filled or present
    if is_list_of_messages(row.peek(key)):
        turns = read_turns(row.take(key), key)
    else:
        turns = [Turn("assistant", "", _take_answer_text(row, key), take_thought(row))]

    text = "\n".join(turn.text for turn in turns)
    for other_key in other_keys:
        # A short answer may stand beside the reply that ends in it, for marking.
        if _take_answer_text(row, other_key).strip() not in text:
            raise row.error(other_key, f"holds another reply than {key}. Keep the one to learn.")
    return turns


def _take_prompt_messages(row: Fields, key: str) -> list[Turn]:
    """TRL learns only the completion, so the replies within a prompt are there to be read."""
    turns = read_turns(row.take(key), key)
    if turns[-1].role == "assistant":
        raise row.error(
            key, "ends inside a reply, which is learnt whole or not at all. End it with a question."
        )
    for turn in turns:
        turn.mark = turn.mark or LossMark(key, scored=False)
    return turns


def _take_answer_text(row: Fields, key: str) -> str:
    answers = row.peek(key)
    if not isinstance(answers, list | tuple):
        return row.take_text(key)
    if len(answers) > 1:
        raise row.error(
            key, "lists several replies. Keep the one to learn, or give two as chosen and rejected."
        )
    row.take(key)
    return Fields({key: answers[0] if answers else ""}).take_text(key)
