"""Runs a plan on the NumPy twins."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.twins import twin_of
from rwkv_web.backends.machine import Derivative, Phase, Plan, Task
from rwkv_web.formats.dtypes import F32
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.parameters import Matrix, Memory, Vector

MAX_TOKENS = 32  # a derivative stacks several states for each
TASK_STAGES = 16


class NumpyMachine:
    def __init__(self, held: Held, plan: Plan, tokens: int) -> None:
        self.tokens, self._plan = min(tokens, MAX_TOKENS), plan
        self._factors = {f: np.zeros((f.rows, f.columns), np.float32) for f in plan.factors}
        own = {f: PackedMatrix(x.view(np.uint8), F32, f.columns) for f, x in self._factors.items()}
        state = {memory.name: memory.blank()[None] for memory in plan.memories}
        self._held = Held(held.vectors, {**held.matrices, **own}, state)
        arrays = [*self._factors.values(), *state.values()]
        self.nbytes = sum(array.nbytes for array in arrays) + self.tokens * plan.token_bytes
        self._last_reader = {value: each for each in plan.stages for value in each.reads.values()}
        self._last_reader.pop(plan.scores, None)
        self._actions = {
            each: partial(run_derivative, each, self._held, plan.spec.head_size)
            if isinstance(each.kind, Derivative)
            else twin_of(each, self._held, plan.spec.head_size)
            for each in plan.stages
        }

    def describe(self, step: Step) -> None:
        self._step, self._values = step, dict(step.given)

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        stages = [e for p in phases if p.rows(self._step) for e in self._plan.parts[p]]
        for first in range(0, len(stages), TASK_STAGES):
            yield partial(self._run, stages[first : first + TASK_STAGES])

    async def _run(self, stages: list[Any]) -> None:
        with np.errstate(all="ignore"):  # the caller reports a loss that is not finite
            for each in stages:
                self._actions[each](self._step, self._values)
                for value in each.reads.values():
                    if self._last_reader.get(value) is each:
                        self._values.pop(value, None)

    def write(self, target: Memory | Matrix, values: Floats) -> None:
        array = (
            self._factors[target] if isinstance(target, Matrix) else self._held.state[target.name]
        )
        array[:] = values

    async def read_memories(self, memories: Sequence[Memory]) -> list[Floats]:
        return [self._held.state[memory.name][0].copy() for memory in memories]

    async def read_value(self, value: Value, rows: int) -> Floats:
        return self._values[value]

    def free(self) -> None:
        self._values = {}


def run_derivative(
    stage: Stage, held: Held, head_size: int, step: Step, values: dict[Value, Floats]
) -> None:
    shape = (-1, 1, head_size) if stage.kind.per_head else (-1,)
    given: dict[str, Any] = {role: held.matrices[each] for role, each in stage.of(Matrix).items()}
    given |= {role: held.vectors[each].reshape(shape) for role, each in stage.of(Vector).items()}
    given |= {role: held.state[each.name][0] for role, each in stage.of(Memory).items()}
    for role, value in stage.reads.items():  # a step with no outputs has no rows of the head's
        array = values.get(value, np.zeros((0, value.width), np.float32))
        given[role] = array.reshape(len(array), *shape) if stage.kind.per_head else array
    out = stage.kind.twin(**given)
    arrays = dict(zip(stage.kind.writes, out if isinstance(out, tuple) else [out], strict=True))
    values |= {value: arrays[role].reshape(-1, value.width) for role, value in stage.writes.items()}
