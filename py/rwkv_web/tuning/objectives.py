"""The losses that a run can lower: the cross-entropy of examples, or DPO's loss of pairs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Generic, TypeVar

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.tuning.example import Example, Pair
from rwkv_web.tuning.methods import TuningMethod
from rwkv_web.tuning.metrics import share_above_zero
from rwkv_web.tuning.passes import Passes, StateArrays
from rwkv_web.tuning.reports import PairShares

SampleType = TypeVar("SampleType", Example, Pair)


class NotFiniteError(Exception):
    """A loss, a gradient or a parameter is infinite or NaN."""


def require_finite(value: float) -> float:
    if not math.isfinite(value):
        raise NotFiniteError
    return value


class Objective(ABC, Generic[SampleType]):
    """A loss, as a function of a method's parameters. A loss that is not finite raises."""

    def __init__(self, method: TuningMethod, passes: Passes) -> None:
        self._method = method
        self._passes = passes

    @abstractmethod
    async def gradient(
        self, parameters: Floats, batch: Sequence[SampleType]
    ) -> tuple[float, Floats]:
        """The batch's mean loss, and the gradient of that."""

    @abstractmethod
    async def measure(
        self, parameters: Floats, samples: Sequence[SampleType]
    ) -> tuple[float, PairShares | None]:
        """The mean loss and, for pairs, how their replies are ranked."""

    def _install(self, parameters: Floats) -> StateArrays:
        with np.errstate(all="ignore"):
            return self._method.install(parameters, self._passes.executor)


class CrossEntropy(Objective[Example]):
    """The mean of −ln p over the scored tokens."""

    async def gradient(self, parameters: Floats, batch: Sequence[Example]) -> tuple[float, Floats]:
        start = self._install(parameters)
        total, gradients = await self._passes.gradients(batch, start, self._method.trained)
        targets = sum(example.targets for example in batch)
        with np.errstate(all="ignore"):
            gradient = self._method.flat_gradient(gradients) / np.float32(targets)
        return require_finite(total / targets), gradient

    async def measure(self, parameters: Floats, samples: Sequence[Example]) -> tuple[float, None]:
        total = sum(await self.sums(parameters, samples))
        return total / sum(example.targets for example in samples), None

    async def sums(self, parameters: Floats, examples: Sequence[Example]) -> list[float]:
        """−ln p of all that is scored in each example."""
        start = self._install(parameters)
        return [require_finite(await self._passes.loss(example, start)) for example in examples]

    async def check_finite(self, parameters: Floats, example: Example) -> None:
        """Try the parameters on the first chunk of an example that has a loss."""
        async for scores in self._passes.scores(example, self._install(parameters)):
            require_finite(float(scores.losses.sum(dtype=np.float64)))
            return


class Dpo(Objective[Pair]):
    """Direct preference optimisation: the mean of −ln σ(beta × margin) over the pairs.

    A pair's log ratio is ln p(chosen) − ln p(rejected). Its margin is that, less the reference
    model's. The reference is the method at its initial parameters, so it needs no weights of its
    own, and its log ratio is kept from the first time that a pair comes up.
    """

    def __init__(self, method: TuningMethod, passes: Passes, beta: float) -> None:
        super().__init__(method, passes)
        self._beta = beta
        self._reference_ratios: dict[Pair, float] = {}

    async def gradient(self, parameters: Floats, batch: Sequence[Pair]) -> tuple[float, Floats]:
        await self._find_reference_ratios(batch)
        start = self._install(parameters)
        losses = []
        gradient = np.zeros(self._method.size, np.float32)
        for pair in batch:
            ratio, gradients = await self._passes.log_ratio_gradients(
                pair, start, self._method.trained
            )
            logit = self._beta * require_finite(ratio - self._reference_ratios[pair])
            losses.append(_softplus(-logit))
            slope = -self._beta * math.exp(-_softplus(logit))  # −beta σ(−logit), by the margin
            with np.errstate(all="ignore"):
                gradient += np.float32(slope / len(batch)) * self._method.flat_gradient(gradients)
        return fmean(losses), gradient

    async def measure(
        self, parameters: Floats, samples: Sequence[Pair]
    ) -> tuple[float, PairShares]:
        await self._find_reference_ratios(samples)
        references = [self._reference_ratios[pair] for pair in samples]
        if np.array_equal(parameters, self._method.initial()):
            ratios = references
        else:
            ratios = await self._log_ratios(parameters, samples)
        margins = np.subtract(ratios, references).tolist()
        loss = fmean(_softplus(-self._beta * margin) for margin in margins)
        return loss, PairShares(share_above_zero(margins), share_above_zero(ratios))

    async def _find_reference_ratios(self, pairs: Sequence[Pair]) -> None:
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._reference_ratios]
        if new:
            ratios = await self._log_ratios(self._method.initial(), new)
            self._reference_ratios.update(zip(new, ratios, strict=True))

    async def _log_ratios(self, parameters: Floats, pairs: Sequence[Pair]) -> list[float]:
        start = self._install(parameters)
        return [require_finite(await self._passes.log_ratio(pair, start)) for pair in pairs]


def _softplus(x: float) -> float:
    """ln(1 + eˣ), which is −ln σ(−x)."""
    return float(np.logaddexp(0, x))
