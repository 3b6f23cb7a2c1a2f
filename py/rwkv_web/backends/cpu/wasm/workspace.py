"""Allocates a graph's values in the kernels' memory, and binds each stage to its kernel.

A stage's kernel has the stage's name, and the fields of its struct are named by the stage's roles.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Capacity, Step
from rwkv_web.backends.cpu.kernels import Action, Operands
from rwkv_web.backends.cpu.wasm.heap import HeapArray
from rwkv_web.backends.cpu.wasm.library import Call, Library
from rwkv_web.backends.cpu.wasm.packing import scratch_for
from rwkv_web.models.graph import Activation, Input, Stage, Value
from rwkv_web.models.liveness import Access, share_storage
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory, Vector


class WasmWorkspace:
    """The `Workspace` of the WebAssembly kernels, whose arrays lie in the module's memory."""

    def __init__(
        self, library: Library, model: Model, operands: Operands, capacity: Capacity
    ) -> None:
        self._library = library
        self._operands = operands
        self._values = _allocate_values(library, model, capacity)
        self._tokens, self._outputs, self._slots = (
            library.heap.empty((capacity.tokens,), np.uint32) for _ in range(3)
        )
        has_history = any(stage.kind.history for stage in model.stages)
        history_floats = library.history_floats(capacity.tokens, model.spec.head_size)
        history = library.heap.empty((library.threads if has_history else 0, history_floats))
        # A kernel gets those of these that its struct has a field for.
        self._extras: dict[str, Any] = {
            "scratch": scratch_for(library, max(matrix.columns for matrix in operands.matrices)),
            "history": history,
            "slots": self._slots,
            "heads": model.spec.heads,
            "head_size": model.spec.head_size,
            "activation": library.symbol("none"),
        }
        self.nbytes = sum(array.nbytes for array in {*self._values.values(), history})

    def bind(self, stages: Sequence[Stage]) -> Action:
        return self._library.record([self._lower(stage) for stage in stages])

    def describe(self, step: Step) -> None:
        self._tokens[: len(step.tokens)] = step.tokens
        self._outputs[: len(step.outputs)] = step.outputs
        for run in step.runs:
            self._slots[run.first : run.last + 1] = run.slot
        for value, array in step.given.items():
            self.write(value, array)

    def read(self, value: Value, rows: int) -> Floats:
        return self._values[value][:rows].copy()

    def write(self, value: Value, array: Floats) -> None:
        self._values[value][: len(array)] = array

    def _lower(self, stage: Stage) -> Call:
        struct = self._library.fields(stage.kind.name)
        extras = dict(self._extras)
        extras["width"] = next(iter(stage.writes.values())).width
        extras |= {f"{role}_stride": value.width for role, value in stage.reads.items()}

        fields = {name: extra for name, extra in extras.items() if name in struct}
        fields |= stage.kind.constants
        for role, operand in (stage.operands | stage.writes).items():
            if isinstance(operand, Matrix):
                fields["matrix"] = self._operands.matrices[operand]
            elif operand is not Input.EMBEDDINGS:  # those are in the output's place already
                fields[role] = self._argument(operand)
        return stage.kind.name, fields

    def _argument(self, operand: Value | Vector | Memory | Activation | Input) -> Any:
        match operand:
            case Value():
                return self._values[operand]
            case Vector():
                return self._operands.vectors[operand]
            case Memory():
                return self._operands.memories[operand]
            case Activation():
                return self._library.symbol(operand.name)
            case Input.TOKENS:
                return self._tokens
            case Input.OUTPUTS:
                return self._outputs


def _allocate_values(library: Library, model: Model, capacity: Capacity) -> dict[Value, HeapArray]:
    nodes = [*model.host_stages, *(each for part in model.parts for each in part)]
    accesses = [
        Access(each.reads.values(), [(value,) for value in each.writes.values()]) for each in nodes
    ]
    arrays: dict[Value, HeapArray] = {}
    for (value,), (owner,) in share_storage(accesses).items():
        if value is owner:
            rows = capacity.outputs if value in model.head_values else capacity.tokens
            arrays[value] = library.heap.empty((rows, value.width))
        else:
            arrays[value] = arrays[owner]
    return arrays
