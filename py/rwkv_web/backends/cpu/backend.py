"""Runs a model's stages, one after another, on the CPU."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Progress, Results, Step, row_slices
from rwkv_web.backends.cpu.matrices import PackedMatrix, load_matrix
from rwkv_web.backends.cpu.twins import TWINS, Frame
from rwkv_web.errors import OptionError, OutOfMemoryError
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model, vectors_of
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.stages import Point, Stage
from rwkv_web.models.weights import Recipe, Weights

# Pyodide's heap is only dependable below 2 GiB.
MAX_WEIGHT_BYTES = 1536 << 20 if sys.platform == "emscripten" else 16 << 30

Call = Callable[[Frame], None]


class CpuBackend:
    name = "cpu"
    adapter = "NumPy"
    max_rows = 32  # a stop request is only seen between steps
    has_shortlist = False

    def __init__(self) -> None:
        self.weight_bytes = 0
        self.slots = 1
        self._held: dict[Recipe, PackedMatrix] = {}
        self._matrices: dict[Matrix, PackedMatrix] = {}
        self._vectors: dict[Vector, Floats] = {}
        self._state: dict[str, Floats] = {}
        self._parts: list[list[Call]] = []

    async def load(
        self, model: Model, weights: Weights, hooks: Sequence[Hook], progress: Progress
    ) -> None:
        size = weights.nbytes(model)
        if size > MAX_WEIGHT_BYTES:
            raise OutOfMemoryError(
                f"This model takes {size / 2**30:.1f} GiB, and the cpu back end holds at most "
                f"{MAX_WEIGHT_BYTES / 2**30:.1f} GiB. Quantise it, or choose a smaller model."
            )
        parts = [_calls(part, hooks) for part in (model.body, model.final, model.head)]
        held = await self._hold(weights.recipes(model), progress)
        wanted = {vector for stage in model.stages for vector in vectors_of(stage)}
        self._vectors = {vector: await weights.vector(vector) for vector in wanted}
        self._held, self._parts, self.weight_bytes = held, parts, size
        self._matrices = {recipe.matrix: matrix for recipe, matrix in held.items()}
        self._state = {
            memory.name: np.zeros((self.slots, *memory.shape), np.float32)
            for memory in model.memories
        }

    async def _hold(self, recipes: list[Recipe], progress: Progress) -> dict[Recipe, PackedMatrix]:
        held = {recipe: self._held[recipe] for recipe in recipes if recipe in self._held}
        missing = [recipe for recipe in recipes if recipe not in held]
        done, total = 0, sum(recipe.nbytes for recipe in missing)
        for recipe in missing:
            try:
                held[recipe] = await load_matrix(recipe)
            except MemoryError:
                raise OutOfMemoryError(
                    "Memory ran out while loading. Quantise the model, or choose a smaller one."
                ) from None
            done += recipe.nbytes
            progress("weights", done, total)
            await asyncio.sleep(0)  # a load can be cancelled
        return held

    async def reserve(self, slots: int) -> None:
        self._state = {
            name: np.resize(piece, (slots, *piece.shape[1:])) for name, piece in self._state.items()
        }
        self.slots = slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        for name, piece in state.items():
            self._state[name][slot] = piece

    async def read_state(self, slot: int) -> dict[str, Floats]:
        return {name: piece[slot].copy() for name, piece in self._state.items()}

    async def step(self, step: Step) -> Results:
        frame = Frame(step, dict(step.given), self._vectors, self._matrices, self._state)
        body, final, head = self._parts
        calls = body + (final if step.outputs else []) + (head if "logits" in step.wants else [])
        with np.errstate(all="ignore"):  # the runtime reports results that are not finite
            for call in calls:
                call(frame)
        return Results(frame.values.get("hidden"), frame.values.get("logits"))

    async def kept_logits(self, slot: int) -> Floats:
        raise NotImplementedError("the cpu back end makes no shortlists")

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        data = self._matrices[matrix].data
        for start, stop in row_slices(*data.shape):
            yield data[start:stop]

    def diagnostics(self) -> dict[str, Any]:
        return {"max_weight_bytes": MAX_WEIGHT_BYTES}

    def dispose(self) -> None:
        self._held, self._matrices, self._vectors, self._state = {}, {}, {}, {}


def _calls(stages: list[Stage], hooks: Sequence[Hook]) -> list[Call]:
    calls: list[Call] = []
    for stage in stages:
        if isinstance(stage, Point):
            calls += [_hook_call(hook, stage) for hook in hooks if hook.applies(stage)]
        elif twin := TWINS.get(type(stage)):
            calls.append(partial(twin, stage))
    return calls


def _hook_call(hook: Hook, point: Point) -> Call:
    if hook.function is None:
        raise OptionError(
            f"The hook at {hook.point} has only WGSL, which the cpu back end cannot run. "
            "Give it a function too."
        )
    return lambda frame: frame.values.update(hook.call(point, frame.values))
