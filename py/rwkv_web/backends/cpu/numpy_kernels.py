"""Runs a model on the NumPy twins: the oracle, and the fallback where the kernels cannot run."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step
from rwkv_web.backends.cpu.kernels import Held, StepFunction
from rwkv_web.backends.cpu.matrices import PackedMatrix, load_matrix
from rwkv_web.backends.cpu.twins import Action, twin_of
from rwkv_web.backends.machine import Machine, Plan
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.models.graph import Stage, Value
from rwkv_web.models.hooks import call_hook
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe

# Decoding a matrix takes NumPy several times as long as multiplying by it, so this many bytes of
# floats are kept. Pyodide's heap has no room for them.
EXPANDED_BYTES = 0 if sys.platform == "emscripten" else 4 << 30


class NumpyKernels:
    name, threads = "NumPy", 1  # its BLAS may have more

    def hold(self, values: Floats) -> Floats:
        return values

    def max_tokens(self, model: Model) -> int:
        return 32  # a stop request is only seen between steps

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix:
        return await load_matrix(recipe)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        return np.asarray(matrix.data[start:stop])

    def program(self, model: Model, held: Held) -> StepFunction:
        held = replace(held, matrices=_multipliers(held.matrices, model))
        actions: dict[Stage | Point, Action] = {p: partial(_run_hook, p) for p in model.points}
        actions |= {stage: twin_of(stage, held, model.spec.head_size) for stage in model.stages}
        last_reader = {
            v: each for part in model.parts for each in part for v in each.reads.values()
        }
        spent = defaultdict(list)
        for value in last_reader.keys() - {model.hidden, model.logits}:
            spent[last_reader[value]].append(value)

        def run(step: Step) -> Results:
            values = dict(step.given)
            last = model.final * bool(step.outputs) + model.head * ("logits" in step.wants)
            with np.errstate(all="ignore"):  # the runtime reports results that are not finite
                for each in model.body + last:
                    actions[each](step, values)
                    for value in spent[each]:
                        del values[value]
            return Results(values.get(model.hidden), values.get(model.logits))

        return run

    def machine(self, plan: Plan, held: Held, tokens: int) -> Machine:
        from rwkv_web.backends.cpu.numpy_machine import NumpyMachine

        return NumpyMachine(held, plan, tokens)

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Expanded:
    """A matrix that is decoded once, when it is first multiplied."""

    packed: PackedMatrix

    def multiply(self, x: Floats) -> Floats:
        return x @ self.packed.expanded.T


def _multipliers(packed: Mapping[Matrix, PackedMatrix], model: Model) -> dict[Matrix, Any]:
    matrices: dict[Matrix, Any] = dict(packed)
    if any(matrix.dtype in QUANTS.values() for matrix in packed.values()):
        return matrices  # the user asked to save memory
    room = EXPANDED_BYTES
    for stage in model.stages:
        if 0 < (size := 4 * stage.multiplications) <= room:
            matrices |= {each: Expanded(packed[each]) for each in stage.of(Matrix).values()}
            room -= size
    return matrices


def _run_hook(point: Point, step: Step, values: dict[Value, Floats]) -> None:
    values.update(call_hook(point, values, step.positions(point)))
