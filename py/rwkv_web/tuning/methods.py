"""What is trained: each layer's first state, or a low-rank pair beside each chosen matrix."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Executor
from rwkv_web.errors import Option, OptionError
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Plan
from rwkv_web.models.weights import PROJECTION
from rwkv_web.runtime import Runner, State
from rwkv_web.tuning.backward import plan_of
from rwkv_web.tuning.options import TuneOptions
from rwkv_web.tuning.passes import Arrays


class TuningMethod(ABC):
    """The optimiser sees one flat vector: the arrays of `trained`, end to end."""

    plan: Plan
    trained: Sequence[Memory | Matrix]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.plan.gradients[each].shape for each in self.trained]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def arrays(self, flat: Floats) -> list[Floats]:
        parts = np.split(flat, list(accumulate(map(math.prod, self.shapes)))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def flat_gradient(self, arrays: Sequence[Floats]) -> Floats:
        return np.concatenate(arrays, axis=None)

    @abstractmethod
    def initial(self) -> Floats: ...

    @abstractmethod
    def install(self, flat: Floats, executor: Executor) -> Arrays:
        """Returns the state that examples start from."""

    @abstractmethod
    def tensors(self, flat: Floats) -> dict[str, Floats]:
        """By the names and in the layout of RWKV-PEFT."""


class StateTuning(TuningMethod):
    def __init__(self, runner: Runner, start: Arrays) -> None:
        self._start = start
        self.trained = states = [each for each in runner.model.memories if len(each.shape) == 3]
        self.plan = plan_of(runner.model, states)

    def initial(self) -> Floats:
        return np.concatenate([self._start[each.name] for each in self.trained], axis=None)

    def install(self, flat: Floats, executor: Executor) -> Arrays:
        return {**self._start, **self._named(flat)}

    def tensors(self, flat: Floats) -> dict[str, Floats]:
        """Shifts that the run began from go with it, since it was trained after them."""
        states = {n.replace("wkv", "time_state"): S.mT.copy() for n, S in self._named(flat).items()}
        shifts = {n.replace("shift", "ts_state"): x for n, x in self._start.items() if x.ndim == 1}
        return states | (shifts if any(x.any() for x in shifts.values()) else {})

    def _named(self, flat: Floats) -> dict[str, Floats]:
        return {each.name: S for each, S in zip(self.trained, self.arrays(flat), strict=True)}


class LoraTuning(TuningMethod):
    """W becomes W + alpha / rank · B A. The executor holds B with that factor."""

    def __init__(self, runner: Runner, start: Arrays, options: TuneOptions) -> None:
        self._start, self._seed, rank = start, options.seed, options.rank
        pairs = {
            matrix: (
                Matrix(matrix.name.replace("weight", "lora_A"), rank, matrix.columns),
                Matrix(matrix.name.replace("weight", "lora_B"), matrix.rows, rank),
            )
            for matrix in _chosen(runner.model.operands(Matrix), options.matrices)
        }
        self.plan = plan_of(runner.model, pairs=pairs)
        self.trained, self._scales = self.plan.factors, [1, options.alpha / rank] * len(pairs)

    def initial(self) -> Floats:
        """B is zero, and A uniform within ±1/√inputs, as in PyTorch's linear layers."""
        flat, draw = np.zeros(self.size, np.float32), random.Random(self._seed).randbytes
        for A in self.arrays(flat)[::2]:
            A[:] = np.frombuffer(draw(2 * A.size), "<i2").reshape(A.shape) / 2**15
            A /= math.sqrt(A.shape[1])
        return flat

    def install(self, flat: Floats, executor: Executor) -> Arrays:
        for factor, array in zip(self.trained, self._scaled(self.arrays(flat)), strict=True):
            executor.write(factor, array)
        return self._start

    def flat_gradient(self, arrays: Sequence[Floats]) -> Floats:
        return super().flat_gradient(self._scaled(arrays))

    def tensors(self, flat: Floats) -> dict[str, Floats]:
        return {each.name: x for each, x in zip(self.trained, self.arrays(flat), strict=True)}

    def _scaled(self, arrays: Sequence[Floats]) -> list[Floats]:
        return [x * np.float32(scale) for x, scale in zip(arrays, self._scales, strict=True)]


def method_of(runner: Runner, options: TuneOptions, state: State | None = None) -> TuningMethod:
    version = runner.spec.version
    if version in ("4", "7a"):
        lacking = "its recurrence" if version == "4" else "its embeddings in each layer"
        raise OptionError(
            f"RWKV-{version} cannot be tuned: there is no backward pass for {lacking}. Use a model "
            "of version 7, 6 or 5."
        )
    if runner.hooks:
        raise OptionError(
            "A model with hooks cannot be tuned: a hook has no gradient. Remove them."
        )
    start = (state or runner.initial_state).arrays
    lora = options.method == "lora"
    return LoraTuning(runner, start, options) if lora else StateTuning(runner, start)


def _chosen(matrices: list[Matrix], wanted: Sequence[str] | None) -> list[Matrix]:
    names = {m: f"{at[2]}.{at[3]}" for m in matrices if (at := PROJECTION.fullmatch(m.name))}
    if unknown := set(wanted or ()) - set(names.values()):
        raise OptionError(
            f"This model has no matrix {min(unknown)!r:.40}. ",
            Option("matrices"),
            f" takes {', '.join(sorted(set(names.values())))}.",
        )
    return [matrix for matrix, name in names.items() if not wanted or name in wanted]
