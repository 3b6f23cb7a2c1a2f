"""Holds a model's weights and states in memory, and runs its stages on the CPU."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Progress, Results, Step, row_slices
from rwkv_web.backends.commit import before_commit
from rwkv_web.backends.cpu.kernels import Held, KernelSet
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.cpu.wasm.kernels import WasmKernels
from rwkv_web.backends.cpu.wasm.library import best_library
from rwkv_web.errors import OptionError, OutOfMemoryError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights

# Pyodide's heap is only dependable below 2 GiB.
MAX_WEIGHT_BYTES = 1536 << 20 if sys.platform == "emscripten" else 16 << 30


class CpuBackend:
    name = "cpu"

    def __init__(self, kernels: KernelSet | None = None) -> None:
        self._kernels = kernels or _best_kernels()
        self.adapter = self._kernels.name
        self.weight_bytes = 0
        self.max_tokens = self.slots = 1
        self._packed: dict[Recipe, PackedMatrix] = {}
        self._held = Held({}, {}, {})

    async def load(self, model: Model, weights: Weights, progress: Progress) -> None:
        size = weights.nbytes(model)
        _check(model, size)
        with _reporting_memory():
            packed = await self._pack(weights.recipes(model), progress)
            held = Held(
                await weights.vectors(model),
                {recipe.matrix: matrix for recipe, matrix in packed.items()},
                {m.name: np.zeros((self.slots, *m.shape), np.float32) for m in model.memories},
            )
            await before_commit()
            self._install(model, held)
        self._packed, self.weight_bytes = packed, size

    async def compile(self, model: Model) -> None:
        _check(model, self.weight_bytes)
        await before_commit()
        with _reporting_memory():
            self._install(model, self._held)

    def _install(self, model: Model, held: Held) -> None:
        self._program = self._kernels.program(model, held)
        self._model, self._held, self.max_tokens = model, held, self._kernels.max_tokens(model)

    async def _pack(self, recipes: list[Recipe], progress: Progress) -> dict[Recipe, PackedMatrix]:
        packed = {recipe: self._packed[recipe] for recipe in recipes if recipe in self._packed}
        missing = [recipe for recipe in recipes if recipe not in packed]
        done, total = 0, sum(recipe.nbytes for recipe in missing)
        for recipe in missing:
            packed[recipe] = await self._kernels.load_matrix(recipe)
            done += recipe.nbytes
            progress("weights", done, total)
            await asyncio.sleep(0)  # a load can be cancelled
        return packed

    async def reserve(self, slots: int) -> None:
        with _reporting_memory():
            old = self._held.state
            state = {name: np.resize(old[name], (slots, *old[name].shape[1:])) for name in old}
            self._install(self._model, replace(self._held, state=state))
        self.slots = slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        for name, array in state.items():
            self._held.state[name][slot] = array

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        return {name: array[slot].copy() for name, array in self._held.state.items()}

    async def step(self, step: Step) -> Results:
        return self._program(step)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        recipe, packed = next(pair for pair in self._packed.items() if pair[0].matrix == matrix)
        for start, stop in row_slices(*packed.data.shape):
            yield self._kernels.stored(recipe, packed, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        return {"max_weight_bytes": MAX_WEIGHT_BYTES, "max_rows": self.max_tokens}

    def dispose(self) -> None:
        self._packed, self._held = {}, Held({}, {}, {})
        self._program = lambda step: Results()  # a program keeps its weights alive


def _best_kernels() -> KernelSet:
    library = best_library() if sys.platform == "emscripten" else None
    return WasmKernels(library) if library else NumpyKernels()


def _check(model: Model, size: int) -> None:
    if size > MAX_WEIGHT_BYTES:
        raise OutOfMemoryError(
            f"This model takes {size / 2**30:.1f} GiB, and the cpu back end holds at most "
            f"{MAX_WEIGHT_BYTES / 2**30:.1f} GiB. Quantise it, or choose a smaller model."
        )
    for hook in (point.hook for point in model.points):
        if hook.function is None:
            raise OptionError(
                f"The hook at {hook.point} has only WGSL, which the cpu back end cannot run. "
                "Give it a function too."
            )


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError(
            "Memory ran out. Quantise the model, or choose a smaller one."
        ) from None
