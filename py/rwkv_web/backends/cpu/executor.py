"""The executor of the cpu back end, for inference and training and for both kernel families."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Capacity, Results, Step, Task, phases_for
from rwkv_web.backends.cpu.kernels import Action, KernelSet, Operands
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.hooks import call_hook
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Phase


class CpuExecutor:
    """A graph as a few bound calls for each phase. See `Executor` for its methods."""

    def __init__(
        self,
        kernels: KernelSet,
        model: Model,
        weights: Operands,
        capacity: Capacity,
        task_multiplications: float = inf,
    ) -> None:
        """Compile the graph. A call ends at a hook, and before it passes `task_multiplications`."""
        self.model = model
        self.capacity = capacity
        self._trained = {each: kernels.empty_matrix(each) for each in model.trained_matrices}
        self._memories = {
            memory: kernels.hold(np.stack([memory.blank()] * capacity.slots))
            for memory in model.memories
        }
        operands = Operands(weights.vectors, {**weights.matrices, **self._trained}, self._memories)
        self._workspace = kernels.workspace(model, operands, capacity)
        token_budget = task_multiplications / capacity.tokens
        self._calls = [self._bind(part, token_budget) for part in model.parts]

    def _bind(self, part: Part, token_budget: float) -> list[Action | Point]:
        calls: list[Action | Point] = []
        for piece in _cut(part, token_budget):
            calls.append(piece if isinstance(piece, Point) else self._workspace.bind(piece))
        return calls

    @property
    def tokens(self) -> int:
        return self.capacity.tokens

    @property
    def nbytes(self) -> int:
        arrays = [*self._memories.values(), *(matrix.data for matrix in self._trained.values())]
        return self._workspace.nbytes + sum(int(array.nbytes) for array in arrays)

    async def run(self, step: Step) -> Results:
        self.describe(step)
        for phase in phases_for(step.wants):
            rows = step.rows(phase)
            for call in self._calls[phase]:
                self._call(call, rows)
        results = Results()
        if "hidden" in step.wants:
            results.hidden = self._workspace.read(self.model.hidden, len(step.outputs))
        if "logits" in step.wants:
            results.logits = self._workspace.read(self.model.logits, len(step.outputs))
        return results

    def describe(self, step: Step) -> None:
        # The kernels trust these numbers, and would write past their buffers.
        assert len(step.tokens) <= self.capacity.tokens
        assert len(step.outputs) <= self.capacity.outputs
        self._step = step
        self._workspace.describe(step)

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        async def task(call: Action | Point, rows: int) -> None:
            self._call(call, rows)

        for phase in phases:
            rows = self._step.rows(phase)
            if rows:
                yield from (partial(task, call, rows) for call in self._calls[phase])

    def _call(self, call: Action | Point, rows: int) -> None:
        if not isinstance(call, Point):
            call(rows)
            return
        # A hook gets copies, which it may keep: the next layer reuses the buffers.
        copies = {value: self._workspace.read(value, rows) for value in call.reads.values()}
        for value, changed in call_hook(call, copies, self._step.positions(call)).items():
            self._workspace.write(value, changed)

    def write(self, target: Memory | Matrix, values: Floats, slot: int = 0) -> None:
        if isinstance(target, Matrix):
            self._trained[target].data[:] = np.ascontiguousarray(values).view(np.uint8)
        else:
            self._memories[target][slot] = values

    async def read_memories(self, memories: Sequence[Memory], slot: int = 0) -> list[Floats]:
        return [self._memories[memory][slot].copy() for memory in memories]

    async def read_value(self, value: Value, rows: int) -> Floats:
        return self._workspace.read(value, rows)

    def free(self) -> None:
        """Drop every array. Both families take one back as soon as nothing refers to it."""
        self._calls = []
        self._memories = {}
        self._trained = {}
        del self._workspace


def _cut(part: Part, token_budget: float) -> Iterator[list[Stage] | Point]:
    """The part's points, and between them lists of stages that keep within the budget."""
    stages: list[Stage] = []
    spent = 0
    for each in part:
        if stages and (isinstance(each, Point) or spent + each.multiplications > token_budget):
            yield stages
            stages = []
            spent = 0
        if isinstance(each, Point):
            yield each
        else:
            stages.append(each)
            spent += each.multiplications
    if stages:
        yield stages
