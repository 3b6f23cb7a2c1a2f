"""Checks what callers give a model to read."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint import Spec
from rwkv_web.errors import OptionError

MAX_TOKENS = 1 << 22  # in one call


def token_ids(tokens: object, vocab: int) -> NDArray[np.uint32]:
    """A caller's tokens as an array, once each is known to be an id of the vocabulary."""
    if isinstance(tokens, str):
        raise OptionError("tokens must be a list of token ids. Use tokenize() for text.")
    if (
        not isinstance(tokens, list | tuple | range | bytes | np.ndarray)
        or getattr(tokens, "ndim", 1) != 1
    ):
        raise OptionError("tokens must be a flat list of token ids.")
    if len(tokens) > MAX_TOKENS:
        raise OptionError(
            f"{len(tokens):,} tokens are over the limit of {MAX_TOKENS:,} a call.",
            reason="too-long",
            size=len(tokens),
            limit=MAX_TOKENS,
            unit="tokens",
        )
    ids = tokens.tolist() if isinstance(tokens, np.ndarray) else list(tokens)
    if are_plain_ids(ids, vocab):
        return np.array(ids, np.uint32)
    for token in ids:
        if not isinstance(token, int | np.integer) or isinstance(token, bool):
            raise OptionError(f"A token id is a whole number, not {token!r:.40}.")
        if not 0 <= token < vocab:
            raise OptionError(f"Token id {token} is outside this model's 0 to {vocab - 1}.")
    return np.array(ids, np.uint32)


def are_plain_ids(tokens: Collection[Any], vocab: int) -> bool:
    """Whether all are Python ints below `vocab`. For a long list it is far quicker than a loop."""
    return set(map(type, tokens)) == {int} and min(tokens) >= 0 and max(tokens) < vocab


def checked_embeddings(embeddings: object, spec: Spec) -> Floats:
    """A caller's embeddings as finite f32 values, [tokens, width]."""
    if spec.version == "7a":
        raise OptionError(
            "RWKV-7a looks up each token id in every layer, so it cannot read embeddings. "
            "Give it tokens."
        )
    try:
        given = np.array(embeddings, np.float32)
    except (TypeError, ValueError):
        raise OptionError("embeddings must be an array of numbers.") from None
    if given.ndim != 2 or given.shape[1] != spec.width:
        raise OptionError(f"embeddings must be [tokens, {spec.width}], not {list(given.shape)}.")
    if not np.isfinite(given).all():
        raise OptionError("embeddings holds values that are not finite.")
    return given
