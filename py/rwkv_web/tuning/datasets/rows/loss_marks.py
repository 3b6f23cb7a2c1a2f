"""The keys that say whether a reply, or a whole row, is to be learnt."""

from numbers import Real
from typing import NamedTuple

from rwkv_web.tuning.datasets.rows.fields import Fields

# OpenAI's, ms-swift's two, LLaMA-Factory's, and Axolotl's two.
_LEARN_KEYS = ("weight", "loss", "loss_scale", "loss_weight", "train", "training")
_MARKS_AS_TEXT = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_FEEDBACK_KEYS = ("label", "kto_tag", "kto_label", "kto_labels")
_BAD_FEEDBACK = ("false", "0", "-1", "no", "bad", "rejected", "undesirable")


class LossMark(NamedTuple):
    """Whether a message or a row counts towards the loss, and the key that says so."""

    key: str
    scored: bool


def take_loss_mark(fields: Fields) -> LossMark | None:
    """The mark of a message or a row, if it has one. Only on and off can be applied."""
    mark = None
    for key in _LEARN_KEYS:
        if key not in fields:
            continue
        value = fields.take(key)
        if isinstance(value, str):  # as a spreadsheet exports it
            value = _MARKS_AS_TEXT.get(value.strip().lower(), value)
        if not isinstance(value, Real) or value not in (0, 1):
            raise fields.wrong(key, "1 or true to learn from, or 0 or false not to", value)
        if mark and mark.scored != bool(value):
            raise fields.error(key, f"contradicts {mark.key}. Keep one of them.")
        mark = LossMark(key, bool(value))
    return mark


def check_feedback(row: Fields) -> None:
    """Refuse a chat whose reply is marked as one to avoid, as KTO's data marks it."""
    for key in _FEEDBACK_KEYS:
        _check_feedback_key(row, key)
    if "kto_" in str(row.peek("extra_info")):  # where LLaMA-Factory keeps such marks
        extra = Fields(row.take_json("extra_info"), "extra_info")
        for key in _FEEDBACK_KEYS:
            _check_feedback_key(extra, key)


def _check_feedback_key(fields: Fields, key: str) -> None:
    given = fields.take(key, True)
    values = given if isinstance(given, list | tuple) else [given]
    for value in values:
        if isinstance(value, str):
            is_good = value.strip().lower() not in _BAD_FEEDBACK  # any other word names a category
        else:
            is_good = value == 1
        if not is_good:
            raise fields.error(
                key,
                f"is {str(value).lower()[:40]}, which marks a reply to avoid. Unpaired feedback, "
                "as for KTO, is not taken. Pair it with a better reply, as chosen and rejected, or "
                "leave these rows out.",
            )
