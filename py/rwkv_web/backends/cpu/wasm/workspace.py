"""Binds each stage to the kernel of its name. A stage's roles are the fields of its struct."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.wasm.heap import HeapArray
from rwkv_web.backends.cpu.wasm.library import Call, Library
from rwkv_web.backends.cpu.wasm.packing import scratch_for
from rwkv_web.backends.sharing import storage_owners
from rwkv_web.models.graph import Activation, Input, Stage, Value
from rwkv_web.models.hooks import call_hook
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory, Vector

Action = Callable[[int], object]  # takes the number of tokens


class Workspace:
    """Buffers that are allocated once, for steps of up to `tokens` and `outputs` logits."""

    def __init__(
        self, library: Library, held: Held, model: Model, tokens: int, outputs: int
    ) -> None:
        self._library, self._held, self._model = library, held, model
        order = [
            (each.reads.values(), [(value,) for value in each.writes.values()])
            for part in (model.lookups, *model.parts)
            for each in part
        ]
        empty = library.heap.empty
        self._values: dict[Value, HeapArray] = {}
        for (value,), (owner,) in storage_owners(order).items():
            shape = outputs if value is model.logits else tokens, value.width
            self._values[value] = empty(shape) if value is owner else self._values[owner]
        self._picks = {each: empty((tokens,), np.uint32) for each in (Input.TOKENS, Input.OUTPUTS)}
        # A kernel gets those of these that it has a field for.
        self._offered: dict[str, Any] = {
            "scratch": scratch_for(library, max(matrix.columns for matrix in held.matrices)),
            "slots": empty((tokens,), np.uint32),
            "heads": model.spec.heads,
            "head_size": model.spec.head_size,
            "activation": library.symbol("none"),
        }

    def actions(self, part: Part) -> Iterator[Action]:
        """One recording for each stretch between hooks."""
        for _, alike in groupby(part, type):
            stretch = list(alike)
            yield from (self._hook(each) for each in stretch if isinstance(each, Point))
            if calls := [self._call(each) for each in stretch if isinstance(each, Stage)]:
                yield self._library.record(calls)

    def describe(self, step: Step) -> None:
        self._step = step
        self._picks[Input.TOKENS][: len(step.tokens)] = step.tokens
        self._picks[Input.OUTPUTS][: len(step.outputs)] = step.outputs
        for run in step.runs:
            self._offered["slots"][run.first : run.first + run.tokens] = run.slot
        for value, given in step.given.items():
            self._values[value][: len(given)] = given

    def read(self, value: Value, tokens: int) -> Floats:
        return self._values[value][:tokens].copy()

    def _call(self, stage: Stage) -> Call:
        held, fields = self._held, self._library.fields(stage.kind.name)
        writes = {role: self._values[value] for role, value in stage.writes.items()}
        first = next(iter(writes.values()))
        offered = {**self._offered, "width": first.shape[1]}
        offered |= {f"{role}_stride": value.width for role, value in stage.reads.items()}
        bound = {name: offered[name] for name in offered.keys() & fields} | stage.kind.constants
        bound |= writes if len(writes) > 1 else {"out": first}
        for role, operand in stage.operands.items():
            match operand:
                case Value():
                    bound[role] = self._values[operand]
                case Vector():
                    bound[role] = held.vectors[operand]
                case Activation():
                    bound[role] = self._library.symbol(operand.name)
                case Matrix():
                    bound["matrix"] = held.matrices[operand]
                case Memory():
                    bound["state"] = held.state[operand.name]
                case Input.TOKENS | Input.OUTPUTS:
                    bound["picks"] = self._picks[operand]
        return stage.kind.name, bound

    def _hook(self, point: Point) -> Action:
        def run(tokens: int) -> None:
            # Copies, since a hook may keep what it saw and the next layer reuses these buffers.
            seen = {value: self.read(value, tokens) for value in point.reads.values()}
            for value, changed in call_hook(point, seen, self._step.positions(point)).items():
                self._values[value][:tokens] = changed

        return run
