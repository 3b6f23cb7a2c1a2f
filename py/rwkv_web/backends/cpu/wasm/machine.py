"""Runs a plan on the WebAssembly kernels."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.library import Call, Library
from rwkv_web.backends.cpu.wasm.packing import blank_rows
from rwkv_web.backends.cpu.wasm.workspace import Workspace
from rwkv_web.backends.machine import Derivative, Phase, Plan, Task
from rwkv_web.formats.dtypes import F32
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.model import Part
from rwkv_web.models.parameters import Matrix, Memory

# A desktop core does this many in a fifth of a second. One product may take up to four times that.
TASK_MULTIPLICATIONS = 1 << 31


class WasmMachine(Workspace):
    def __init__(self, library: Library, held: Held, plan: Plan, tokens: int) -> None:
        self._budget = TASK_MULTIPLICATIONS * library.threads
        largest = max(each.multiplications for each in plan.stages)
        self.tokens = min(tokens, max(16, 4 * self._budget // largest // 16 * 16))
        own = {
            each: PackedMatrix(blank_rows(library, each.rows, 4 * each.columns), F32, each.columns)
            for each in plan.factors
        }
        state = {memory.name: library.heap.hold(memory.blank()[None]) for memory in plan.memories}
        held = Held(held.vectors, {**held.matrices, **own}, state)
        super().__init__(library, held, plan, self.tokens, outputs=self.tokens)
        # For each thread, a head's state before every token and after the last, and two rows.
        size, threads = plan.spec.head_size, library.threads * bool(plan.body_back)
        history = library.heap.empty((threads, (self.tokens + 1) * size + 2, size))
        self._offered["history"] = history
        arrays = {*self._values.values(), *state.values(), history, *(m.data for m in own.values())}
        self.nbytes = sum(array.nbytes for array in arrays)
        self._recorded = [list(self._record(part)) for part in plan.parts]

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        async def run(recording: Callable[[int], object], rows: int) -> None:
            recording(rows)

        for phase in phases:
            if rows := phase.rows(self._step):
                yield from (partial(run, each, rows) for each in self._recorded[phase])

    def write(self, target: Memory | Matrix, values: Floats) -> None:
        if isinstance(target, Matrix):
            self._held.matrices[target].data[:] = np.ascontiguousarray(values).view(np.uint8)
        else:
            self._held.state[target.name][0] = values

    async def read_memories(self, memories: Sequence[Memory]) -> list[Floats]:
        return [self._held.state[memory.name][0].copy() for memory in memories]

    async def read_value(self, value: Value, rows: int) -> Floats:
        return self.read(value, rows)

    def free(self) -> None:
        """The heap takes an array back once nothing refers to it."""
        vars(self).clear()

    def _record(self, part: Part) -> Iterator[Callable[[int], object]]:
        calls: list[Call] = []
        spent = 0
        for each in (each for each in part if isinstance(each, Stage)):
            if calls and spent + each.multiplications * self.tokens > self._budget:
                yield self._library.record(calls)
                calls, spent = [], 0
            calls.append(self._call(each))
            spent += each.multiplications * self.tokens
        if calls:
            yield self._library.record(calls)

    def _call(self, stage: Stage) -> Call:
        """A derivative's struct has every gradient and memory under its role."""
        kernel, bound = super()._call(stage)
        if not isinstance(stage.kind, Derivative):
            return kernel, bound
        bound = {name: each for name, each in bound.items() if name not in ("out", "state")}
        bound |= {role: self._values[value] for role, value in stage.writes.items()}
        return kernel, bound | {r: self._held.state[m.name] for r, m in stage.of(Memory).items()}
