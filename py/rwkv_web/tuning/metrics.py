"""The figures of an evaluation: loss, perplexity, bits per byte, and shares of pairs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.text.tokenizers import Tokenizer

MAX_EXPONENT = 700  # a float holds no greater perplexity than e to this power


class LossTotals:
    """One model's running totals. The token that ends a text has a loss, but no bytes."""

    def __init__(self, tokenizer: Tokenizer | None, vocab: int) -> None:
        token_bytes = tokenizer.token_bytes[:vocab] if tokenizer else ()
        self._token_sizes = np.zeros(vocab, np.int64)
        self._token_sizes[: len(token_bytes)] = [len(each) for each in token_bytes]
        self.tokens = 0
        self._total_loss = 0.0
        self._text_bytes = 0
        self._text_loss = 0.0  # of the tokens that have bytes

    def add(self, targets: NDArray[np.uint32], losses: NDArray[Any]) -> None:
        """Count some tokens, with −ln p of each."""
        sizes = self._token_sizes[targets]
        self.tokens += len(targets)
        self._total_loss += float(losses.sum(dtype=np.float64))
        self._text_bytes += int(sizes.sum())
        self._text_loss += float(losses[sizes > 0].sum(dtype=np.float64))

    @property
    def loss(self) -> float:
        return self._total_loss / self.tokens

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.loss, MAX_EXPONENT))

    @property
    def bits_per_byte(self) -> float | None:
        if not self._text_bytes:
            return None
        return self._text_loss / math.log(2) / self._text_bytes


def share_above_zero(values: Sequence[float]) -> float:
    """The share of positive values. A zero counts as half, so an unchanged model gets 0.5."""
    return float(np.sign(values).mean() + 1) / 2
