"""What a generation needs in order to go on from the deltas in a journal."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

from rwkv_web.serving.generation.deltas import Delta, ResumePoint, TokenLogprob

_WORD_BITS = 32  # of the Mersenne Twister's outputs. A float is made of two.


class CountingRandom(Random):
    """Random numbers that count the generator's words, so that a seed can be taken up again."""

    words_used = 0

    def random(self) -> float:
        self.words_used += 2
        return super().random()

    def getrandbits(self, count: int, /) -> int:
        self.words_used += (count + _WORD_BITS - 1) // _WORD_BITS
        return super().getrandbits(count)

    def skip(self, words: int) -> None:
        self.getrandbits(words * _WORD_BITS)


@dataclass
class EarlierChoice:
    """What an earlier run has delivered of one choice."""

    deltas: int = 0
    tokens: list[int] = field(default_factory=list)
    point: ResumePoint | None = None  # the latest
    has_finished: bool = False

    def add(self, delta: Delta) -> None:
        self.deltas += 1
        self.has_finished = delta.finish_reason is not None
        if delta.point is not None:
            self.tokens += delta.point.new_tokens
            self.point = delta.point


def delta_from_json(entry: list[Any]) -> Delta:
    """A delta from a journal, where every tuple has become a list."""
    choice, text, logprobs, finish_reason, point = entry
    if point is not None:
        new_tokens, held_logprobs, random_words, closed_early = point
        held = [(offset, _logprob_from_json(logprob)) for offset, logprob in held_logprobs]
        point = ResumePoint(new_tokens, held, random_words, closed_early)
    return Delta(choice, text, list(map(_logprob_from_json, logprobs)), finish_reason, point)


def _logprob_from_json(entry: list[Any]) -> TokenLogprob:
    token, logprob, alternatives = entry
    return TokenLogprob(token, logprob, [(other, value) for other, value in alternatives])
