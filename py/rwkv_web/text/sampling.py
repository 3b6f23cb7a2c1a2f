"""Choosing the next token.

The order is logit bias, repetition penalty, presence and frequency penalties, top-k, top-p,
min-p, temperature. RWKV's published presets assume that temperature comes after top-p.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats

Ids = NDArray[np.integer]

SORT_LIMIT = 1024  # up to this many candidates are simply sorted; more go into a histogram
_GREEDY_BELOW = 1e-6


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
    def truncates(self) -> bool:
        """Whether only the likeliest tokens can be drawn, so that a shortlist may be enough."""
        return self.greedy or self.top_k > 0 or self.top_p < 1 or self.min_p > 0

    @property
    def max_depth(self) -> float:
        """How far below the best logit min-p lets a token lie."""
        return -math.log(self.min_p) if self.min_p else math.inf


class Sampler:
    """Draws one sequence's tokens. Call `record` with each token that is kept."""

    def __init__(self, settings: Sampling, random: Random, banned: Sequence[int] = ()) -> None:
        self.settings = settings
        self._random = random
        bias = {**settings.logit_bias, **dict.fromkeys(banned, -math.inf)}
        self._biased = np.array(list(bias), np.intp)
        self._bias = np.array(list(bias.values()), np.float32)
        self._penalizes = bool(
            settings.repetition_penalty != 1
            or settings.presence_penalty
            or settings.frequency_penalty
        )
        self._place: dict[int, int] = {}  # token -> its index in the two arrays below
        self._seen = np.empty(0, np.intp)
        self._counts = np.empty(0, np.float32)

    def record(self, token: int) -> None:
        if not self._penalizes:
            return
        if token not in self._place:
            self._place[token] = len(self._seen)
            self._seen = np.append(self._seen, token)
            self._counts = np.append(self._counts, np.float32(0))
        self._counts *= self.settings.penalty_decay
        self._counts[self._place[token]] += 1

    @property
    def adjusted_ids(self) -> list[int]:
        """The tokens whose logits `adjust` changes. A shortlist has to include them."""
        return list({*self._biased.tolist(), *self._place})

    def adjust(self, logits: Floats) -> None:
        """Apply the bias and the penalties to a whole row, in place."""
        self._adjust(logits, self._biased, self._seen)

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

    def draw_from_shortlist(
        self, ids: Ids, logits: Floats, rest_max: float, rest_mass: float
    ) -> int | None:
        """A token from the whole row's distribution, or None if it may lie outside the list.

        The list holds unadjusted logits, those of `adjusted_ids` among them. No other logit
        exceeds `rest_max`, and `rest_mass` sums exp(logit - the row's maximum) over the others.
        """
        settings = self.settings
        order = ids.argsort()  # a GPU lists in any order, and a seed must give the same tokens
        ids, logits = ids[order], logits[order]
        row_max = float(logits.max())
        self._adjust(logits, ids.searchsorted(self._biased), ids.searchsorted(self._seen))
        best = float(logits.max())
        if best <= rest_max:
            return None
        if settings.greedy:
            return int(ids[logits.argmax()])

        ranked = logits > rest_max  # only these are known to outrank every unlisted token
        if 0 < settings.top_k <= np.count_nonzero(ranked):
            return int(ids[self._draw_among(logits)])
        weights = np.exp(logits.astype(np.float64) - best)
        total = float(weights.sum())
        if rest_mass > 0:
            total += math.exp(math.log(rest_mass) + row_max - best)
        if settings.top_k and settings.top_p < 1:
            # Top-p is a fraction of the top k's mass, known only to lie between these two totals.
            mass = np.sort(weights[ranked])[::-1].cumsum()
            low, high = mass.searchsorted([settings.top_p * mass[-1], settings.top_p * total])
            if low != high:
                return None
        holds_nucleus = settings.top_p < 1 and weights[ranked].sum() >= settings.top_p * total
        if holds_nucleus or best - rest_max > settings.max_depth:
            return int(ids[ranked][self._draw_among(logits[ranked], total)])
        return None

    def _adjust(self, logits: Floats, biased: Ids, seen: Ids) -> None:
        settings = self.settings
        if len(biased):
            logits[biased] += self._bias
        if len(seen):
            values = logits[seen]
            if (penalty := settings.repetition_penalty) != 1:
                values = np.where(values > 0, values / penalty, values * penalty)
            values -= settings.presence_penalty + settings.frequency_penalty * self._counts
            logits[seen] = values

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
