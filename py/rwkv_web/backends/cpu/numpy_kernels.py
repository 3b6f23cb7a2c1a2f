"""Runs a model on the NumPy twins: natively, and in a browser without SIMD."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step
from rwkv_web.backends.cpu.kernels import Held, Program
from rwkv_web.backends.cpu.matrices import Multiplier, PackedMatrix, load_matrix
from rwkv_web.backends.cpu.twins import TWINS, Frame
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.stages import Point, Project, Stage
from rwkv_web.models.weights import Recipe

# Decoding a matrix takes NumPy several times as long as multiplying by it, so this many bytes of
# floats are kept. Pyodide's heap has no room for them.
EXPANDED_BYTES = 0 if sys.platform == "emscripten" else 4 << 30

Action = Callable[[Frame], None]


class NumpyKernels:
    name = "NumPy"

    def max_rows(self, model: Model) -> int:
        return 32  # a stop request is only seen between steps

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix:
        return await load_matrix(recipe)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        return matrix.data[start:stop]

    def program(self, model: Model, hooks: Sequence[Hook], held: Held) -> Program:
        body, final, head = (_calls(part, hooks) for part in (model.body, model.final, model.head))
        matrices = _multipliers(model, held.matrices)

        def run(step: Step) -> Results:
            frame = Frame(step, dict(step.given), held.vectors, matrices, held.state)
            last = (final if step.outputs else []) + (head if "logits" in step.wants else [])
            with np.errstate(all="ignore"):  # the runtime reports results that are not finite
                for call in body + last:
                    call(frame)
            return Results(frame.values.get("hidden"), frame.values.get("logits"))

        return run


@dataclass(frozen=True)
class Expanded:
    """A matrix that is decoded once, when it is first multiplied."""

    packed: PackedMatrix

    def multiply(self, x: Floats) -> Floats:
        return x @ self.packed.expanded.T

    def take(self, rows: NDArray[Any] | slice) -> Floats:
        return self.packed.take(rows)


def _multipliers(model: Model, packed: Mapping[Matrix, PackedMatrix]) -> dict[Matrix, Multiplier]:
    matrices: dict[Matrix, Multiplier] = dict(packed)
    if any(matrix.dtype in QUANTS.values() for matrix in packed.values()):
        return matrices  # the user asked to save memory
    room = EXPANDED_BYTES
    for stage in model.stages:
        for product in stage.products if isinstance(stage, Project) else ():
            if (size := 4 * product.matrix.rows * product.matrix.columns) <= room:
                matrices[product.matrix] = Expanded(packed[product.matrix])
                room -= size
    return matrices


def _calls(stages: list[Stage], hooks: Sequence[Hook]) -> list[Action]:
    calls: list[Action] = []
    for stage in stages:
        if isinstance(stage, Point):
            calls += [partial(_run_hook, hook, stage) for hook in hooks if hook.applies(stage)]
        elif twin := TWINS.get(type(stage)):
            calls.append(partial(twin, stage))
    return calls


def _run_hook(hook: Hook, point: Point, frame: Frame) -> None:
    frame.values.update(hook.call(point, frame.values))
