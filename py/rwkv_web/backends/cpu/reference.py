"""Runs any stage on its reference implementation, in NumPy."""

from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Operands
from rwkv_web.models.graph import Activation, Input, Stage, Value
from rwkv_web.models.parameters import Matrix, Memory, Vector

Values = dict[Value, Floats]  # each [rows, width]


class ReferenceCall:
    """A stage's reference implementation, bound to its weights and memories."""

    def __init__(self, stage: Stage, operands: Operands, head_size: int) -> None:
        self._stage = stage
        self._head_shape = (-1, 1, head_size) if stage.kind.per_head else None
        self._inputs = stage.of(Input)
        self._memories = {role: operands.memories[each] for role, each in stage.of(Memory).items()}
        self._fixed: dict[str, Any] = {**stage.kind.constants, **stage.of(Activation)}
        for role, matrix in stage.of(Matrix).items():
            self._fixed[role] = operands.matrices[matrix]
        for role, vector in stage.of(Vector).items():
            self._fixed[role] = operands.vectors[vector].reshape(self._head_shape or -1)

    def __call__(self, step: Step, values: Values) -> None:
        """Add what the stage writes to `values`."""
        kind = self._stage.kind
        arguments = self._arguments(step, values)
        if self._memories and not kind.derivative_of:
            outputs = self._token_by_token(step, arguments)
        else:
            states = {role: slots[step.runs[0].slot] for role, slots in self._memories.items()}
            outputs = _as_tuple(kind.reference(**self._fixed, **states, **arguments))
        by_role = dict(zip(kind.writes, outputs, strict=True))
        for role, value in self._stage.writes.items():
            values[value] = by_role[role].reshape(-1, value.width)

    def _arguments(self, step: Step, values: Values) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for role, value in self._stage.reads.items():
            array = values.get(value)
            if array is None:  # a step with no outputs skips the head, and so its gradient
                array = np.zeros((0, value.width), np.float32)
            if self._head_shape:
                array = array.reshape(len(array), *self._head_shape)
            arguments[role] = array
        for role, source in self._inputs.items():
            if source is Input.TOKENS:
                arguments[role] = step.tokens
            elif source is Input.OUTPUTS:
                arguments[role] = step.outputs
            else:  # embeddings come in the place of the stage's own output
                arguments[role] = values.get(self._stage.writes["out"])
        return arguments

    def _token_by_token(self, step: Step, arguments: dict[str, Any]) -> tuple[Any, ...]:
        results = []
        for run in step.runs:
            states = {role: slots[run.slot] for role, slots in self._memories.items()}
            for token in range(run.first, run.last + 1):
                row = {role: array[token] for role, array in arguments.items()}
                results.append(
                    _as_tuple(self._stage.kind.reference(**self._fixed, **states, **row))
                )
        return tuple(np.array(rows) for rows in zip(*results, strict=True))


def _as_tuple(outputs: Any) -> tuple[Any, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
