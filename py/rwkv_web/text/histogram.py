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

_BINS = 1024  # the last takes everything deeper, -inf included
_MAX_SPAN = 32.0
_MIN_SPAN = 2.0**-20


class Histogram:
    def __init__(self, logits: Floats) -> None:
        best = logits[logits.argmax()]
        # Any span is exact. One that just covers a sample of the row keeps the bins small, and a
        # power of two adds no rounding.
        spread = float(best - logits[:: len(logits) // 64 + 1].min())
        span = 2.0 ** math.ceil(math.log2(min(max(1.25 * spread, _MIN_SPAN), _MAX_SPAN)))
        self._width = span / _BINS
        self._logits = logits
        self._best = best
        scaled = best - logits
        scaled *= np.float32(1 / self._width)
        self._bins = np.minimum(scaled, np.float32(_BINS - 1), out=scaled).astype(np.intp)
        self._counts = np.bincount(self._bins, minlength=_BINS)

    def highest(self, count: int) -> Indices:
        """The indices of the `count` highest logits and of a few more, in rising order."""
        return np.flatnonzero(self._bins <= self._counts.cumsum().searchsorted(count))

    def draw(self, top_p: float, max_depth: float, temperature: float, random: Random) -> int:
        bounds = self._counts * _ceilings(self._width / temperature)
        if max_depth < math.inf:
            bounds[int(max_depth / self._width) + 1 :] = 0
        if top_p < 1:
            least, most = self._mass_before
            bounds[least.searchsorted(top_p * most[-1], side="right") :] = 0

        weighed: dict[int, tuple[Indices, Weights]] = {}
        while True:
            mass = bounds.cumsum()
            chosen = int(mass.searchsorted(random.random() * mass[-1], side="right"))
            if chosen not in weighed:
                members = np.flatnonzero(self._bins == chosen)
                if top_p < 1:
                    members = self._in_nucleus(chosen, members, top_p)
                depths = self._depths(members)
                weights = np.exp(depths / -temperature) * (depths <= max_depth)
                weighed[chosen] = members[weights > 0], weights[weights > 0]
            members, weights = weighed[chosen]
            exact = weights.sum()
            if random.random() * bounds[chosen] < exact:
                return int(members[_race(members, weights, random)])
            bounds[chosen] = exact  # so no bin is turned down twice

    @cached_property
    def _mass_before(self) -> tuple[Weights, Weights]:
        """Lower and upper bounds of the mass above each bin; the last entry is the row's."""
        most = np.zeros(_BINS + 1)
        np.cumsum(self._counts * _ceilings(self._width), out=most[1:])
        least = most * math.exp(-self._width)
        least[-1] = least[-2]
        return least, most

    @cached_property
    def _exact_mass_before(self) -> Weights:
        masses = np.bincount(self._bins, np.exp(self._logits - self._best), minlength=_BINS)
        return np.concatenate([[0.0], masses.cumsum()])

    def _in_nucleus(self, chosen: int, members: Indices, top_p: float) -> Indices:
        """A token is in the nucleus when the mass that outranks it is under top-p of the whole."""
        least, most = self._mass_before
        if most[chosen + 1] < top_p * least[-1]:
            return members
        members = members[(-self._logits[members]).argsort(kind="stable")]
        weights = np.exp(-self._depths(members))
        within = weights.cumsum() - weights
        count = within.searchsorted(top_p * least[-1] - most[chosen])
        if count != within.searchsorted(top_p * most[-1] - least[chosen]):
            exact = self._exact_mass_before
            count = within.searchsorted(top_p * exact[-1] - exact[chosen])
        return members[:count]

    def _depths(self, members: Indices) -> Weights:
        depths: Floats = self._best - self._logits[members]  # rounded as when they were binned
        return depths.astype(np.float64)


@lru_cache(maxsize=32)
def _ceilings(step: float) -> Weights:
    """The most that one token of each bin can weigh."""
    return np.exp(np.arange(_BINS, dtype=np.float64) * -step)


def _race(members: Indices, weights: Weights, random: Random) -> int:
    """Pick by weight, each token's luck being a hash of its id (SplitMix64).

    Rounding noise moves a few tokens to a neighbouring bin. With a running sum each such move
    would shift every pick behind it, and a seed would seldom give the same text twice on a GPU.
    """
    if len(members) == 1:
        return 0
    mixed = members.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64(random.getrandbits(64))
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    uniform = ((mixed >> 12) + 0.5) * 2.0**-52
    return int((weights / np.log(uniform)).argmin())
