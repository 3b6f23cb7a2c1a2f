"""Runs any stage on its NumPy twin, with the operands that the stage names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.models.graph import Activation, Input, Stage, Value
from rwkv_web.models.parameters import Matrix, Memory, Vector

Action = Callable[[Step, dict[Value, Floats]], None]  # adds what it writes to the values


def twin_of(stage: Stage, held: Held, head_size: int) -> Action:
    twin, shape = stage.kind.twin, (-1, 1, head_size) if stage.kind.per_head else (-1,)
    fixed: dict[str, Any] = stage.of(Activation)
    fixed |= {role: held.matrices[matrix] for role, matrix in stage.of(Matrix).items()}
    fixed |= {role: held.vectors[each].reshape(shape) for role, each in stage.of(Vector).items()}
    states = [held.state[memory.name] for memory in stage.of(Memory).values()]
    inputs, writes = stage.of(Input), list(stage.writes.values())

    def run(step: Step, values: dict[Value, Floats]) -> None:
        given: dict[str, Any] = {
            role: values[value].reshape(len(values[value]), *shape)
            for role, value in stage.reads.items()
        }
        for role, each in inputs.items():
            given[role] = (
                values.get(writes[0]) if each is Input.EMBEDDINGS else getattr(step, each.value)
            )
        if states:
            out: Any = np.array([
                twin(states[0][run.slot], **fixed, **{role: x[t] for role, x in given.items()})
                for run in step.runs
                for t in range(run.first, run.first + run.tokens)
            ])  # fmt: skip
        else:
            out = twin(**fixed, **given)
        for value, array in zip(writes, out if len(writes) > 1 else [out], strict=True):
            values[value] = array.reshape(-1, value.width)

    return run
