"""What is trained: each layer's initial state, or a LoRA pair beside each chosen matrix."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Executor
from rwkv_web.errors import Option, OptionError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Plan
from rwkv_web.models.weights import PROJECTION
from rwkv_web.runtime import Runner, State
from rwkv_web.runtime.lora_stack import Factors
from rwkv_web.tuning.backward import plan_of
from rwkv_web.tuning.options import TuneOptions
from rwkv_web.tuning.passes import StateArrays

# The versions that cannot be tuned, each with the part that has no derivative.
_UNTUNABLE_VERSIONS = {"4": "its recurrence", "7a": "its embeddings in each layer"}


class TuningMethod(ABC):
    """A choice of what to train. The optimiser sees the arrays of `trained` as one flat vector."""

    def __init__(self, plan: Plan, trained: Sequence[Memory | Matrix]) -> None:
        self.plan = plan
        self.trained = trained
        self._shapes = [plan.gradients[operand].shape for operand in trained]
        self.size = sum(math.prod(shape) for shape in self._shapes)  # of the flat vector

    @abstractmethod
    def initial(self) -> Floats:
        """The parameters before training, with which the model is unchanged."""

    @abstractmethod
    def install(self, parameters: Floats, executor: Executor) -> StateArrays:
        """Put the parameters to use. Returns the state that examples then start from."""

    @abstractmethod
    def tensors(self, parameters: Floats) -> dict[str, Floats]:
        """The parameters under RWKV-PEFT's names, and in its layout."""

    def flat_gradient(self, gradients: Sequence[Floats]) -> Floats:
        """The parameters' gradient, from the back end's gradient for each of `trained`."""
        return np.concatenate(gradients, axis=None)

    def _unflatten(self, parameters: Floats) -> list[Floats]:
        """A view of the flat vector for each of `trained`."""
        arrays = []
        offset = 0
        for shape in self._shapes:
            size = math.prod(shape)
            arrays.append(parameters[offset : offset + size].reshape(shape))
            offset += size
        return arrays

    def _by_name(self, parameters: Floats) -> dict[str, Floats]:
        names = [operand.name for operand in self.trained]
        return dict(zip(names, self._unflatten(parameters), strict=True))


class StateTuning(TuningMethod):
    """Trains each layer's state matrices, [heads, key, value]. The token shifts stay as given."""

    def __init__(self, model: Model, start: StateArrays, lora: Factors | None = None) -> None:
        matrices = [memory for memory in model.memories if len(memory.shape) == 3]
        super().__init__(plan_of(model, matrices, lora=lora), matrices)
        self._start = start

    def initial(self) -> Floats:
        return np.concatenate([self._start[memory.name] for memory in self.trained], axis=None)

    def install(self, parameters: Floats, executor: Executor) -> StateArrays:
        return {**self._start, **self._by_name(parameters)}

    def tensors(self, parameters: Floats) -> dict[str, Floats]:
        tensors = {
            name.replace("wkv", "time_state"): matrix.mT.copy()  # [heads, value, key]
            for name, matrix in self._by_name(parameters).items()
        }
        # Token shifts that the run began from go with the result, which was trained after them.
        shifts = {name: array for name, array in self._start.items() if array.ndim == 1}
        if any(shift.any() for shift in shifts.values()):
            tensors |= {name.replace("shift", "ts_state"): shift for name, shift in shifts.items()}
        return tensors


class LoraTuning(TuningMethod):
    """Trains A and B, with which a matrix W becomes W + alpha / rank · B A.

    `trained` is each matrix's A and then its B. The executor holds B times alpha / rank.
    """

    def __init__(
        self, model: Model, start: StateArrays, options: TuneOptions, lora: Factors | None = None
    ) -> None:
        pairs = {
            matrix: (
                Matrix(matrix.name.replace("weight", "lora_A"), options.rank, matrix.columns),
                Matrix(matrix.name.replace("weight", "lora_B"), matrix.rows, options.rank),
            )
            for matrix in _choose_matrices(model, options.matrices)
        }
        plan = plan_of(model, pairs=pairs, lora=lora)
        super().__init__(plan, plan.factors)
        self._start = start
        self._seed = options.seed
        self._scales = [1, options.alpha / options.rank] * len(pairs)

    def initial(self) -> Floats:
        """B is zero, and A is uniform within ±1/√inputs, as in PyTorch's linear layers."""
        parameters = np.zeros(self.size, np.float32)
        generator = random.Random(self._seed)
        for A in self._unflatten(parameters)[::2]:
            random_int16 = np.frombuffer(generator.randbytes(2 * A.size), "<i2")
            A[:] = random_int16.reshape(A.shape) / 2**15
            A /= math.sqrt(A.shape[1])
        return parameters

    def install(self, parameters: Floats, executor: Executor) -> StateArrays:
        arrays = self._scaled(self._unflatten(parameters))
        for factor, array in zip(self.trained, arrays, strict=True):
            executor.write(factor, array)
        return self._start

    def tensors(self, parameters: Floats) -> dict[str, Floats]:
        return self._by_name(parameters)

    def flat_gradient(self, gradients: Sequence[Floats]) -> Floats:
        # By the chain rule, B's gradient is that of the scaled B times the scale.
        return super().flat_gradient(self._scaled(gradients))

    def _scaled(self, arrays: Sequence[Floats]) -> list[Floats]:
        pairs = zip(arrays, self._scales, strict=True)
        return [array * np.float32(scale) for array, scale in pairs]


def method_of(runner: Runner, options: TuneOptions, state: State | None = None) -> TuningMethod:
    """The method that the options name, starting from `state` or from the model's own."""
    version = runner.spec.version
    if version in _UNTUNABLE_VERSIONS:
        raise OptionError(
            f"RWKV-{version} cannot be tuned: there is no backward pass for "
            f"{_UNTUNABLE_VERSIONS[version]}. Use a model of version 7, 6 or 5."
        )
    if runner.hooks:
        raise OptionError(
            "A model with hooks cannot be tuned: a hook has no gradient. Remove them."
        )
    start = (state or runner.initial_state).arrays
    if options.method == "lora":
        return LoraTuning(runner.model, start, options, runner.lora)
    return StateTuning(runner.model, start, runner.lora)


def _choose_matrices(model: Model, wanted: Sequence[str] | None) -> list[Matrix]:
    """The projections of every layer that have one of the wanted names, such as "att.key"."""
    names = {}
    for matrix in model.operands(Matrix):
        projection = PROJECTION.fullmatch(matrix.name)
        if projection:
            names[matrix] = f"{projection[2]}.{projection[3]}"
    if wanted is None:
        return list(names)
    known = sorted(set(names.values()))
    for name in wanted:
        if name not in known:
            raise OptionError(
                f"This model has no matrix {name!r:.40}. ",
                Option("matrices"),
                f" takes {', '.join(known)}.",
            )
    return [matrix for matrix, name in names.items() if name in wanted]
