"""The sampler, which chooses the next token from a row of logits.

The order is logit bias, repetition penalty, presence and frequency penalties, top-k, top-p,
min-p, temperature. RWKV's published presets assume that temperature comes after top-p.

A token's depth is how far its logit lies below the best one, so its weight is exp(-depth).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.text.histogram import Histogram

Ids = NDArray[np.integer]
# Draws an index into some adjusted logits. It is also given their ids, unless they are a whole row.
Draw = Callable[[Floats, Ids | None], int]

_GREEDY_BELOW = 1e-6  # temperature


class HashFactors(NamedTuple):
    """The multipliers of a 32-bit hash: one spreads the ids, and two mix the bits."""

    spread: int
    first: int
    second: int


# The GPU's sampler drafts tokens for speculative decoding, and must draw as this one does. So it
# takes these four constants from here.
SORT_LIMIT = 1024  # up to this many candidates are simply sorted
DEEPEST = 2.0**64  # the depth that cuts nothing off; a banned token lies deeper still
UNIT = 2.0**-32 - 2.0**-55  # scales a 32-bit integer to a float32 under 1
HASH = HashFactors(0x9E3779B9, 0x21F0AAAD, 0x735A2D97)


@dataclass(frozen=True)
class Sampling:
    """The sampling settings of a request. The defaults change nothing."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 is off
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalty_decay: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    @property
    def greedy(self) -> bool:
        return self.temperature < _GREEDY_BELOW or self.top_p == 0 or self.top_k == 1

    @property
    def penalizes(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty)

    @property
    def max_depth(self) -> float:
        """How far below the best logit min-p lets a token lie."""
        return -math.log(self.min_p) if self.min_p else math.inf


class LogitSummary(NamedTuple):
    """What the GPU found in a row of adjusted logits. It spares the CPU an `exp` of them all."""

    depth: float  # no deeper token can be drawn
    mass: float  # the sum of exp(-depth) over the row


class TokenConstraint(Protocol):
    """A limit on the tokens that one sequence may write, such as a grammar's."""

    def draw(self, logits: Floats, draw: Draw) -> int:
        """Choose an allowed token from a row of adjusted logits with `draw`, and move past it."""

    def allowed_tokens(self) -> NDArray[np.bool_]:
        """The mask in force: for each id, whether the next draw may take it."""


class Sampler:
    """The sampler of one sequence, with its random numbers and the counts for its penalties.

    It draws from the first `size` ids, never one of `banned`. If there is a `constraint`, that is
    given the adjusted logits, and says which of them to draw from.
    """

    def __init__(
        self,
        settings: Sampling,
        random: Random,
        banned: Sequence[int] = (),
        size: int | None = None,
        constraint: TokenConstraint | None = None,
    ) -> None:
        self.settings = settings
        self.constraint = constraint
        self._size = size
        self._random = random
        bias = {**settings.logit_bias, **dict.fromkeys(banned, -math.inf)}
        self.biased = np.array(list(bias), np.intp)  # ids
        self.bias = np.array(list(bias.values()), np.float32)  # of each of those
        self.seen = np.empty(0, np.intp)  # the ids that have been drawn
        self.counts = np.empty(0, np.float32)  # of each of those, with decay
        self._index_in_seen: dict[int, int] = {}

    def pick(self, logits: Floats, summary: LogitSummary | None = None) -> int:
        """Choose the next token from the model's own logits, and count it for the penalties."""
        logits = logits.copy()
        self.adjust(logits)
        logits = logits[: self._size]
        if self.constraint and summary:
            token = self.constraint.draw(logits, self._draw_masked_as_the_gpu_does)
        elif self.constraint:
            token = self.constraint.draw(logits, lambda allowed, _ids: self.draw(allowed))
        elif summary and len(logits) > SORT_LIMIT and not self.settings.greedy:
            token = self._draw_as_the_gpu_does(logits, summary)
        else:
            token = self.draw(logits)
        self.record(token)
        return token

    def record(self, token: int) -> None:
        """Count a token for the penalties."""
        if not self.settings.penalizes:
            return
        if token not in self._index_in_seen:
            self._index_in_seen[token] = len(self.seen)
            self.seen = np.append(self.seen, token)
            self.counts = np.append(self.counts, np.float32(0))
        self.counts *= self.settings.penalty_decay
        self.counts[self._index_in_seen[token]] += 1

    def peek_random_numbers(self, count: int) -> NDArray[np.uint32]:
        """The random numbers that the next picks with a summary will use, one each.

        The GPU drafts its tokens with them.
        """
        random = copy(self._random)
        return np.array([_random_bits(random) for _ in range(count)], np.uint32)

    def adjust(self, logits: Floats) -> None:
        """Apply the bias and the penalties to a whole row, in place."""
        settings = self.settings
        if len(self.biased):
            logits[self.biased] += self.bias
        if len(self.seen):
            values = logits[self.seen]
            penalty = settings.repetition_penalty
            if penalty != 1:
                values = np.where(values > 0, values / penalty, values * penalty)
            values -= settings.presence_penalty + settings.frequency_penalty * self.counts
            logits[self.seen] = values

    def draw(self, logits: Floats) -> int:
        """Draw an index into adjusted logits, of which at least one is finite."""
        settings = self.settings
        if settings.greedy:
            return int(logits.argmax())
        if len(logits) <= SORT_LIMIT:
            return self._draw_by_sorting(logits)
        histogram = Histogram(logits)
        if 0 < settings.top_k < len(logits):
            candidates = histogram.highest(settings.top_k)
            return int(candidates[self._draw_by_sorting(logits[candidates])])
        return histogram.draw(
            settings.top_p, settings.max_depth, settings.temperature, self._random
        )

    def _draw_as_the_gpu_does(self, logits: Floats, summary: LogitSummary) -> int:
        """Draw among the tokens within the summary's depth, so that the draft token is confirmed.

        A summary that leaves out a candidate is ignored, so a wrong one costs only speed.
        """
        settings = self.settings
        best = logits.max()
        ids = np.flatnonzero(logits >= best - np.float32(summary.depth))
        if settings.top_k:
            if settings.top_k <= len(ids) <= SORT_LIMIT:
                return int(ids[self._draw_by_sorting(logits[ids])])
            return self.draw(logits)

        depths = best - logits[ids]
        weights = np.exp(-depths) if settings.top_p < 1 else None
        nucleus_mass = settings.top_p * summary.mass
        reaches_min_p = summary.depth >= np.float32(min(settings.max_depth, DEEPEST))
        if not reaches_min_p and (weights is None or weights.sum() < nucleus_mass):
            return self.draw(logits)
        if len(ids) <= SORT_LIMIT:
            return int(ids[self._draw_by_sorting(logits[ids], summary.mass)])

        def is_in_nucleus(index: int) -> bool:
            """Whether top-p keeps a token: those that outrank it weigh less than the nucleus."""
            return weights is None or bool(weights @ _outranking(depths, index) < nucleus_mass)

        return int(ids[self._draw_by_gumbel_max(ids, depths, is_in_nucleus)])

    def _draw_masked_as_the_gpu_does(self, logits: Floats, ids: Ids | None) -> int:
        """A `Draw` that confirms the draft token, and takes nothing from the GPU on trust.

        The GPU may have drafted under an earlier token's mask, so its summary would be of other
        tokens. A mask of many is always drawn from by the Gumbel-max trick, whose winner seldom
        changes when a few tokens come or go.
        """
        settings = self.settings
        if len(logits) <= SORT_LIMIT or settings.greedy or settings.top_k:
            return self.draw(logits)
        histogram = Histogram(logits)
        candidates = histogram.candidates(settings.top_p, settings.max_depth)
        values = logits[candidates]
        winner = self._draw_by_gumbel_max(
            candidates if ids is None else ids[candidates],
            values.max() - values,
            lambda index: histogram.is_in_nucleus(candidates[index], settings.top_p),
        )
        return int(candidates[winner])

    def _draw_by_gumbel_max(
        self, ids: Ids, depths: Floats, is_in_nucleus: Callable[[int], bool]
    ) -> int:
        """Draw an index into `ids` with the Gumbel-max trick. Some may lie outside the nucleus.

        A running sum over so many candidates would let any rounding move the draw. Here each id
        has noise of its own, so the GPU and the CPU agree.
        """
        settings = self.settings
        noise = _negated_gumbel_noise(ids, _random_bits(self._random))
        scores = depths / -settings.temperature - noise
        scores[depths > settings.max_depth] = -np.inf
        while True:
            winner = int(scores.argmax())
            if is_in_nucleus(winner):
                return winner
            scores[~_outranking(depths, winner)] = -np.inf

    def _draw_by_sorting(self, logits: Floats, total_mass: float | None = None) -> int:
        """Draw an index into a few logits.

        Top-p is a fraction of `total_mass` if that is given, for a row with more tokens than these.
        """
        settings = self.settings
        depths = float(logits.max()) - logits.astype(np.float64)
        if settings.top_k or settings.top_p < 1:
            order = depths.argsort(kind="stable")
            count = min(settings.top_k or len(order), len(order))
            if settings.top_p < 1:
                mass = np.exp(-depths[order[:count]]).cumsum()
                count = int(mass.searchsorted(settings.top_p * (total_mass or mass[-1]))) + 1
            depths[order[count:]] = np.inf
        if settings.min_p:
            depths[depths > settings.max_depth] = np.inf
        # Summed by id, not by rank: two near-equal logits that swap places then change no draw.
        mass = np.exp(depths / -settings.temperature).cumsum()
        return int(mass.searchsorted(self._random.random() * mass[-1], side="right"))


def _outranking(depths: Floats, index: int) -> NDArray[np.bool_]:
    """Which tokens are likelier than the one at `index`. Of two equals, the first is."""
    outranks: NDArray[np.bool_] = depths < depths[index]
    outranks[:index] |= depths[:index] == depths[index]
    return outranks


def _random_bits(random: Random) -> int:
    """A 32-bit random number, for which exactly one `random()` is used up."""
    return int(random.random() * 2**32)


def _negated_gumbel_noise(ids: Ids, random_number: int) -> Floats:
    """Minus a standard Gumbel variate for each id, from a hash of the id and the random number."""
    bits = ids.astype(np.uint32) * np.uint32(HASH.spread) + np.uint32(random_number)
    bits = (bits ^ (bits >> 16)) * np.uint32(HASH.first)
    bits = (bits ^ (bits >> 16)) * np.uint32(HASH.second)
    uniform = ((bits ^ (bits >> 16)).astype(np.float32) + 0.5) * np.float32(UNIT)
    noise: Floats = np.log(-np.log1p(-uniform))
    return noise


class LogProbabilities:
    """The log-softmax of a row: the model's own distribution, with no bias, penalty or cut-off."""

    def __init__(self, logits: Floats) -> None:
        self._values = logits - logits.max()
        self._log_total = math.log(np.exp(self._values).sum(dtype=np.float64))

    def of(self, token: int) -> float:
        return float(self._values[token]) - self._log_total

    def top(self, count: int) -> list[tuple[int, float]]:
        """The likeliest tokens with their log-probabilities, best first."""
        if not count:
            return []
        candidates = Histogram(self._values).highest(count)
        best = candidates[(-self._values[candidates]).argsort(kind="stable")[:count]]
        return [(token, self.of(token)) for token in best.tolist()]
