"""Rows that are already token ids, with the masks that TRL and LLaMA-Factory store beside them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.runtime.inputs import token_ids
from rwkv_web.tuning.datasets.rows.fields import Fields
from rwkv_web.tuning.example import Example, Pair

_UNSCORED_LABEL = -100  # PyTorch's
_LOSS_MASK_KEYS = ("completion_mask", "assistant_masks", "loss_mask", "loss_weights")


def take_token_example(row: Fields, key: str, vocab: int, prefix: str = "") -> Example:
    """The ids under `key`. A token is scored unless `labels` or a mask says otherwise.

    In a pair, the keys of each side's labels and masks begin with its `prefix`.
    """
    tokens = token_ids(row.take(key), vocab)
    scored = np.ones(len(tokens), bool)
    labels_key = prefix + "labels"
    if labels_key in row:
        labels = _take_numbers(row, labels_key, len(tokens))
        scored = labels != _UNSCORED_LABEL
        if (labels[scored] != tokens[scored]).any():
            raise row.error(labels_key, f"differs from {key}. A label is its token's id, or -100.")
    for mask_key in _LOSS_MASK_KEYS:
        if prefix + mask_key in row:
            scored &= _take_mask(row, prefix + mask_key, len(tokens))
    if prefix + "attention_mask" in row:  # which is 0 for padding
        is_token = _take_mask(row, prefix + "attention_mask", len(tokens))
        tokens = tokens[is_token]
        scored = scored[is_token]
    scored[:1] = False  # nothing comes before it to predict it from
    return Example(tokens, scored)


def take_token_pair(row: Fields, chosen: object, rejected: object, vocab: int) -> Pair:
    """The ids of two replies, each after those of the row's prompt. Nothing is added to them."""
    key = row.first_of(("prompt_ids", "prompt_input_ids")) or "prompt"
    given = row.take(key, [])
    if isinstance(given, str):
        raise row.wrong(key, "a list of token ids, as the replies are", given)
    prompt = token_ids(given, vocab)
    if len(prompt) == 0:
        raise row.error(key, "needs a token, from which the first of each reply is predicted.")
    return Pair(
        Example.after(prompt, token_ids(chosen, vocab)),
        Example.after(prompt, token_ids(rejected, vocab)),
    )


def take_labelled_pair(row: Fields, vocab: int) -> Pair:
    """Two whole sequences whose labels leave their prompt out, as LLaMA-Factory stores them."""
    if "rejected_labels" not in row:
        raise row.error("chosen_labels", "is half of a pair. Add rejected_labels.")
    return Pair(
        take_token_example(row, "chosen_input_ids", vocab, "chosen_"),
        take_token_example(row, "rejected_input_ids", vocab, "rejected_"),
    )


def _take_mask(row: Fields, key: str, length: int) -> NDArray[np.bool_]:
    mask = _take_numbers(row, key, length)
    if not np.isin(mask, (0, 1)).all():
        raise row.error(key, "may hold only 0 and 1.")
    return mask.astype(bool)


def _take_numbers(row: Fields, key: str, length: int) -> NDArray[Any]:
    given = row.take(key)
    is_flat = isinstance(given, np.ndarray) or (
        isinstance(given, list | tuple) and all(isinstance(item, int | float) for item in given)
    )
    if not is_flat or np.shape(given) != (length,):
        raise row.wrong(key, f"a list of {length:,} numbers, one for each token", given)
    return np.asarray(given)
