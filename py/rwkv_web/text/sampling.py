"""Choosing the next token.

The order is logit bias, repetition penalty, presence and frequency penalties, top-k, top-p,
min-p, temperature. RWKV's published presets assume that temperature comes after top-p.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats

Ids = NDArray[np.integer]

SORT_LIMIT = 1024  # up to this many candidates are simply sorted; more go into a histogram
DEEPEST = 2.0**64  # an outline's depth when nothing is cut off; a banned token lies deeper still
UNIT = 2.0**-32 - 2.0**-55  # takes 32 bits to a float under 1
_GREEDY_BELOW = 1e-6


class Factors(NamedTuple):
    spread: int
    first: int
    second: int


HASH = Factors(0x9E3779B9, 0x21F0AAAD, 0x735A2D97)


@dataclass(frozen=True)
class Sampling:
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


class Outline(NamedTuple):
    """What a GPU found in a row of adjusted logits. It spares the sampler an `exp` of them all."""

    depth: float  # no token further than this below the best can be drawn
    mass: float  # Σ exp(logit − the best), over the row


class Sampler:
    """Draws one sequence's tokens, from the first `size` ids, and through `mask` if it has one."""

    def __init__(
        self,
        settings: Sampling,
        random: Random,
        banned: Sequence[int] = (),
        size: int | None = None,
        mask: "Callable[[Floats, Sampler], int] | None" = None,
    ) -> None:
        self.settings, self.mask, self._size = settings, mask, size
        self._random = random
        bias = {**settings.logit_bias, **dict.fromkeys(banned, -math.inf)}
        self.biased = np.array(list(bias), np.intp)
        self.bias = np.array(list(bias.values()), np.float32)
        self._place: dict[int, int] = {}  # token -> its index in the two arrays below
        self.seen = np.empty(0, np.intp)
        self.counts = np.empty(0, np.float32)

    def record(self, token: int) -> None:
        if not self.settings.penalizes:
            return
        if token not in self._place:
            self._place[token] = len(self.seen)
            self.seen = np.append(self.seen, token)
            self.counts = np.append(self.counts, np.float32(0))
        self.counts *= self.settings.penalty_decay
        self.counts[self._place[token]] += 1

    def pick(self, logits: Floats, outline: Outline | None = None) -> int:
        """The next token, from the model's own logits."""
        self.adjust(logits := logits.copy())
        logits = logits[: self._size]
        if self.mask:
            token = self.mask(logits, self)
        elif outline and len(logits) > SORT_LIMIT and not self.settings.greedy:
            token = self._draw_within(logits, *outline)
        else:
            token = self.draw(logits)
        self.record(token)
        return token

    def foresee(self, count: int) -> NDArray[np.uint32]:
        """The random number of each of the next picks that have an outline, out of 2³²."""
        random = copy(self._random)
        return np.array([int(random.random() * 2**32) for _ in range(count)], np.uint32)

    def adjust(self, logits: Floats) -> None:
        """Apply the bias and the penalties to a whole row, in place."""
        settings = self.settings
        if len(self.biased):
            logits[self.biased] += self.bias
        if len(self.seen):
            values = logits[self.seen]
            if (penalty := settings.repetition_penalty) != 1:
                values = np.where(values > 0, values / penalty, values * penalty)
            values -= settings.presence_penalty + settings.frequency_penalty * self.counts
            logits[self.seen] = values

    def draw(self, logits: Floats) -> int:
        """An index into adjusted logits, of which at least one is finite."""
        if self.settings.greedy:
            return int(logits.argmax())
        if len(logits) <= SORT_LIMIT:
            return self._draw_among(logits)
        from rwkv_web.text.histogram import Histogram

        histogram = Histogram(logits)
        if 0 < self.settings.top_k < len(logits):
            candidates = histogram.highest(self.settings.top_k)
            return int(candidates[self._draw_among(logits[candidates])])
        settings = self.settings
        return histogram.draw(
            settings.top_p, settings.max_depth, settings.temperature, self._random
        )

    def _draw_within(self, logits: Floats, depth: float, mass: float) -> int:
        """As wgsl/guess.wgsl draws. An outline that leaves out a candidate is passed over."""
        settings, best = self.settings, logits.max()
        ids = np.flatnonzero(logits >= best - np.float32(depth))
        if settings.top_k:
            enough = settings.top_k <= len(ids) <= SORT_LIMIT
            return int(ids[self._draw_among(logits[ids])]) if enough else self.draw(logits)
        depths = best - logits[ids]
        weights, nucleus = np.exp(-depths) if settings.top_p < 1 else None, settings.top_p * mass
        cut_short = depth < np.float32(min(settings.max_depth, DEEPEST))
        if cut_short and (weights is None or weights.sum() < nucleus):
            return self.draw(logits)
        if len(ids) <= SORT_LIMIT:
            return int(ids[self._draw_among(logits[ids], mass)])
        # A running sum over so many would let any rounding move the draw. So they race instead.
        times = _log_times(ids, int(self._random.random() * 2**32)) + depths / settings.temperature
        times[depths > settings.max_depth] = np.inf
        while weights is not None:
            first = int(times.argmin())
            ahead = depths < depths[first]
            ahead[:first] |= depths[:first] == depths[first]
            if weights @ ahead < nucleus:
                break
            times[~ahead] = np.inf
        return int(ids[times.argmin()])

    def _draw_among(self, logits: Floats, total: float | None = None) -> int:
        """Top-p is a fraction of the mass `total`, where some of that lies outside `logits`."""
        settings = self.settings
        depths = float(logits.max()) - logits.astype(np.float64)
        if settings.top_k or settings.top_p < 1:
            order = depths.argsort(kind="stable")
            count = min(settings.top_k or len(order), len(order))
            if settings.top_p < 1:
                mass = np.exp(-depths[order[:count]]).cumsum()
                count = int(mass.searchsorted(settings.top_p * (total or mass[-1]))) + 1
            depths[order[count:]] = np.inf
        if settings.min_p:
            depths[depths > settings.max_depth] = np.inf
        # Summed by id, not by rank: two near-equal logits that swap places then change no draw.
        mass = np.exp(depths / -settings.temperature).cumsum()
        return int(mass.searchsorted(self._random.random() * mass[-1], side="right"))


def _log_times(ids: Ids, luck: int) -> Floats:
    """For each id, the log of an exponential variate, from a hash of the id and `luck`."""
    bits = ids.astype(np.uint32) * np.uint32(HASH.spread) + np.uint32(luck)
    for factor in HASH.first, HASH.second:
        bits = (bits ^ (bits >> 16)) * np.uint32(factor)
    uniform = ((bits ^ (bits >> 16)).astype(np.float32) + 0.5) * np.float32(UNIT)
    times: Floats = np.log(-np.log1p(-uniform))
    return times


class LogProbabilities:
    """The model's own distribution, before any bias, penalty or truncation."""

    def __init__(self, logits: Floats) -> None:
        self._values = logits - logits.max()
        self._log_total = math.log(np.exp(self._values).sum(dtype=np.float64))

    def of(self, token: int) -> float:
        return float(self._values[token]) - self._log_total

    def top(self, count: int) -> list[tuple[int, float]]:
        if not count:
            return []
        from rwkv_web.text.histogram import Histogram

        candidates = Histogram(self._values).highest(count)
        best = candidates[(-self._values[candidates]).argsort(kind="stable")[:count]]
        return [(token, self.of(token)) for token in best.tolist()]
