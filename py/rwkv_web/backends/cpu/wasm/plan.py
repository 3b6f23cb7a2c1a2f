"""Binds the calls of kernels to buffers that are allocated once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.wasm.calls import OUTPUTS, SLOTS, TOKENS, calls_of
from rwkv_web.backends.cpu.wasm.library import Call, Library
from rwkv_web.backends.cpu.wasm.packing import scratch_for
from rwkv_web.models import stages
from rwkv_web.models.hooks import Hook
from rwkv_web.models.parameters import Matrix, Memory, Vector

Action = Callable[[int], None]  # takes the number of rows


class Workspace:
    def __init__(self, library: Library, held: Held, sizes: Mapping[str, int], rows: int) -> None:
        """`sizes` counts the floats that each value needs, and `rows` those of the longest step."""
        self._library, self._held = library, held
        widest = rows * max((vector.size for vector in held.vectors), default=0)
        sizes = {"h": widest, "d": widest, **sizes}  # a Shift needs these even if it keeps neither
        self._values: dict[str, Any] = {n: np.empty(size, np.float32) for n, size in sizes.items()}
        self._values |= {name: np.zeros(rows, np.uint32) for name in (TOKENS, OUTPUTS, SLOTS)}
        self._widths: dict[str, int] = {}  # as of the stage being planned: layers may differ
        scratch = scratch_for(max((m.columns for m in held.matrices), default=0))
        self._common = {"scratch": scratch, "slots": self._values[SLOTS]}

    def actions(self, part: Sequence[stages.Stage], hooks: Sequence[Hook]) -> list[Action]:
        """One recording for each stretch between hooks."""
        actions: list[Action] = []
        calls: list[Call] = []
        for stage in part:
            self._widths |= stages.written(stage)
            calls += [self._bound(*call) for call in calls_of(stage)]
            if isinstance(stage, stages.Point) and (here := [h for h in hooks if h.applies(stage)]):
                widths = {name: self._widths[name] for name in stage.values.values()}
                actions.append(self._library.record(calls))
                actions += [partial(_run_hook, hook, stage, self._values, widths) for hook in here]
                calls = []
        return [*actions, self._library.record(calls)]

    def describe(self, step: Step) -> None:
        self._values[TOKENS][: len(step.tokens)] = step.tokens
        self._values[OUTPUTS][: len(step.outputs)] = step.outputs
        for slot, first, count in step.runs:
            self._values[SLOTS][first : first + count] = slot
        for name, given in step.given.items():
            _rows(self._values[name], *given.shape)[:] = given

    def read(self, name: str, rows: int) -> Floats:
        return _rows(self._values[name], rows, self._widths[name]).copy()

    def _bound(self, kernel: str, fields: Mapping[str, Any]) -> Call:
        kinds, held = self._library.fields(kernel), self._held
        bound = {name: self._common[name] for name in self._common if name in kinds}
        for name, operand in fields.items():
            if isinstance(operand, str):
                is_array = kinds[name].endswith("*")
                operand = self._values[operand] if is_array else self._library.symbol(operand)
            elif isinstance(operand, Vector):
                operand = held.vectors[operand]
            elif isinstance(operand, Matrix):
                operand = held.matrices[operand]
            bound[name] = held.state[operand.name] if isinstance(operand, Memory) else operand
        return kernel, bound


def _rows(buffer: Floats, rows: int, width: int) -> Floats:
    return buffer[: rows * width].reshape(rows, width)


def _run_hook(
    hook: Hook, point: stages.Point, values: dict[str, Floats], widths: dict[str, int], rows: int
) -> None:
    views = {name: _rows(values[name], rows, width) for name, width in widths.items()}
    # Copies, since a hook may keep what it saw and the next layer reuses these buffers.
    changed = hook.call(point, {name: view.copy() for name, view in views.items()})
    for name, view in views.items():
        view[:] = changed[name]
