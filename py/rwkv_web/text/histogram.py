"""Exact top-p sampling from a wide row of logits, with no sort and no `exp` of the row.

In Pyodide either would cost more than all the rest of a token's host work. So tokens are counted
into narrow bins by their depth below the best logit, which bounds each bin's mass from both
sides. A bin is proposed by its upper bound, only its own tokens are weighed, and it is accepted
with the ratio of the two (adaptive rejection sampling). The bounds also settle whether those
tokens lie in the nucleus; the row's exact mass is needed only for a bin on the nucleus's edge.
"""

import math
from functools import cached_property, lru_cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats

Indices = NDArray[np.intp]
Weights = NDArray[np.float64]

_MAX_SPAN = 32.0  # of the depths that the bins cover
_MIN_SPAN = 2.0**-20
_SAMPLE_SIZE = 64  # of the logits from which the span is estimated
_SPAN_MARGIN = 1.25


class Histogram:
    """A row of logits, counted into bins by depth. The last bin takes all that is deeper."""

    def __init__(self, logits: Floats, bins: int = 1024) -> None:
        self._logits = logits
        self._best = logits[logits.argmax()]
        self._bins = bins
        self._width = _span(logits, self._best) / bins
        scaled = self._best - logits
        scaled *= np.float32(1 / self._width)
        self._bin_of = np.minimum(scaled, np.float32(bins - 1), out=scaled).astype(np.intp)
        self._counts = np.bincount(self._bin_of, minlength=bins)

    def highest(self, count: int) -> Indices:
        """The indices of the `count` highest logits and of a few more, in rising order."""
        last_bin = self._counts.cumsum().searchsorted(count)
        return np.flatnonzero(self._bin_of <= last_bin)

    def candidates(self, top_p: float, max_depth: float) -> Indices:
        """The indices of the nucleus down to `max_depth` and of a few more, in rising order."""
        return np.flatnonzero(self._bin_of < self._drawable_bins(top_p, max_depth))

    def is_in_nucleus(self, index: int, top_p: float) -> bool:
        if top_p >= 1:
            return True
        bin_index = int(self._bin_of[index])
        members = np.flatnonzero(self._bin_of == bin_index)
        return index in self._in_nucleus(bin_index, members, top_p)

    def draw(self, top_p: float, max_depth: float, temperature: float, random: Random) -> int:
        """Draw a token from the nucleus, no deeper than `max_depth`."""
        bounds = self._counts * _top_weights(self._width / temperature, self._bins)
        bounds[self._drawable_bins(top_p, max_depth) :] = 0

        weighed: dict[int, tuple[Indices, Weights]] = {}
        while True:
            mass = bounds.cumsum()
            proposed = int(mass.searchsorted(random.random() * mass[-1], side="right"))
            if proposed not in weighed:
                weighed[proposed] = self._weigh(proposed, top_p, max_depth, temperature)
            members, weights = weighed[proposed]
            exact = weights.sum()
            if random.random() * bounds[proposed] < exact:
                return int(members[_gumbel_max(members, weights, random)])
            bounds[proposed] = exact  # so that no bin is rejected twice

    def _drawable_bins(self, top_p: float, max_depth: float) -> int:
        """How many of the first bins may hold a token that can be drawn."""
        count = self._bins
        if max_depth < math.inf:
            count = min(count, int(max_depth / self._width) + 1)
        if top_p < 1:
            least, most = self._mass_before
            count = min(count, int(least.searchsorted(top_p * most[-1], side="right")))
        return count

    def _weigh(
        self, bin_index: int, top_p: float, max_depth: float, temperature: float
    ) -> tuple[Indices, Weights]:
        """The tokens of a bin that can be drawn, and their weights."""
        members = np.flatnonzero(self._bin_of == bin_index)
        if top_p < 1:
            members = self._in_nucleus(bin_index, members, top_p)
        depths = self._depths(members)
        weights = np.exp(depths / -temperature)
        drawable = (weights > 0) & (depths <= max_depth)
        return members[drawable], weights[drawable]

    def _in_nucleus(self, bin_index: int, members: Indices, top_p: float) -> Indices:
        """Those of a bin's tokens that are outranked by less than top-p of the row's mass."""
        least, most = self._mass_before
        if most[bin_index + 1] < top_p * least[-1]:
            return members
        members = members[(-self._logits[members]).argsort(kind="stable")]
        weights = np.exp(-self._depths(members))
        before_in_bin = weights.cumsum() - weights
        fewest = before_in_bin.searchsorted(top_p * least[-1] - most[bin_index])
        most_possible = before_in_bin.searchsorted(top_p * most[-1] - least[bin_index])
        if fewest == most_possible:
            return members[:fewest]
        exact = self._exact_mass_before
        return members[: before_in_bin.searchsorted(top_p * exact[-1] - exact[bin_index])]

    @cached_property
    def _mass_before(self) -> tuple[Weights, Weights]:
        """Lower and upper bounds of the mass above each bin. The last entry is the whole row's."""
        most = np.zeros(self._bins + 1)
        np.cumsum(self._counts * _top_weights(self._width, self._bins), out=most[1:])
        least = most * math.exp(-self._width)
        least[-1] = least[-2]  # the last bin's tokens may weigh nothing
        return least, most

    @cached_property
    def _exact_mass_before(self) -> Weights:
        weights = np.exp(self._logits - self._best)
        masses = np.bincount(self._bin_of, weights, minlength=self._bins)
        return np.concatenate([[0.0], masses.cumsum()])

    def _depths(self, members: Indices) -> Weights:
        depths: Floats = self._best - self._logits[members]  # rounded as when they were binned
        return depths.astype(np.float64)


def _span(logits: Floats, best: np.float32) -> float:
    """The depth for the bins to cover.

    Any span gives exact draws. One that just covers a sample of the row keeps the bins narrow, and
    a power of two adds no rounding.
    """
    sample = logits[:: len(logits) // _SAMPLE_SIZE + 1]
    span = _SPAN_MARGIN * float(best - sample.min())
    return float(2 ** math.ceil(math.log2(min(max(span, _MIN_SPAN), _MAX_SPAN))))


@lru_cache(maxsize=32)
def _top_weights(width: float, bins: int) -> Weights:
    """The most that one token of each bin can weigh."""
    return np.exp(np.arange(bins, dtype=np.float64) * -width)


def _gumbel_max(members: Indices, weights: Weights, random: Random) -> int:
    """Draw an index by weight, with noise that is a hash (SplitMix64) of each token's id.

    Rounding moves a few tokens to a neighbouring bin. With a running sum each such move would
    shift every pick behind it, and a seed would seldom give the same text twice on a GPU.
    """
    if len(members) == 1:
        return 0
    mixed = members.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64(random.getrandbits(64))
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    uniform = ((mixed >> 12) + 0.5) * 2.0**-52
    # The highest log(weight) - log(-log(uniform)), with two logarithms fewer.
    return int((weights / np.log(uniform)).argmin())
