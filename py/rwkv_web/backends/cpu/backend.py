"""Holds a model's weights and states in memory, and runs its stages on the CPU."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Confirm, Progress, Results, Step, always_confirm, row_slices
from rwkv_web.backends.cpu.kernels import Held, KernelSet
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.cpu.wasm.kernels import WasmKernels
from rwkv_web.backends.cpu.wasm.library import open_library
from rwkv_web.backends.machine import Machine, Plan
from rwkv_web.errors import OptionError, OutOfMemoryError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights

# What NumPy may hold. Pyodide's heap is only dependable below 2 GiB.
NUMPY_WEIGHT_BYTES = 1536 << 20 if sys.platform == "emscripten" else 16 << 30
# The kernels have 4 GiB of addresses, and states and working space take some.
WASM_WEIGHT_BYTES = 3584 << 20
MAX_WEIGHT_BYTES = max(NUMPY_WEIGHT_BYTES, WASM_WEIGHT_BYTES)
# With fewer multiplications to a token than this for each, threads would only wait for one another.
THREAD_MULTIPLICATIONS = 1 << 21


class CpuBackend:
    name = "cpu"

    def __init__(self, kernels: KernelSet | None = None) -> None:
        """Without `kernels`, the first load takes the best that can hold its model."""
        self._chosen, self._kernels = kernels is not None, kernels or NumpyKernels()
        self.adapter, self.weight_bytes = self._kernels.name, 0
        self.max_tokens = self.slots = 1
        self.warnings: list[str] = []
        self._packed: dict[Recipe, PackedMatrix] = {}
        self._held = Held({}, {}, {})

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        size = weights.nbytes(model)
        _check_size(size, MAX_WEIGHT_BYTES)
        _check_hooks(model)
        if not self._chosen:
            self._chosen, self._kernels = True, await _best_kernels(model, size)
        kernels = self._kernels
        with _reporting_memory():
            if isinstance(kernels, WasmKernels):
                # An adapter's matrices stand beside the old ones until all are made.
                with suppress(*[MemoryError] * (NUMPY_WEIGHT_BYTES > WASM_WEIGHT_BYTES)):
                    return await self._load(kernels, model, weights, progress, confirm)
                kernels = NumpyKernels()
            _check_size(size, NUMPY_WEIGHT_BYTES)
            return await self._load(kernels, model, weights, progress, confirm)

    async def _load(
        self,
        kernels: KernelSet,
        model: Model,
        weights: Weights,
        progress: Progress,
        confirm: Confirm,
    ) -> None:
        known = self._packed if kernels is self._kernels else {}
        packed = await _pack(kernels, weights.recipes(model), known, progress)
        vectors = await weights.vectors(model)
        blank = {each.name: np.zeros(each.shape, np.float32) for each in model.memories}
        held = Held(
            {vector: kernels.hold(values) for vector, values in vectors.items()},
            {recipe.matrix: matrix for recipe, matrix in packed.items()},
            {name: kernels.hold(np.stack([zeros] * self.slots)) for name, zeros in blank.items()},
        )
        await confirm()
        self._install(kernels, model, held)
        self._packed, self.weight_bytes = packed, weights.nbytes(model)

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        _check_hooks(model)
        await confirm()
        with _reporting_memory():
            self._install(self._kernels, model, self._held)

    def _install(self, kernels: KernelSet, model: Model, held: Held) -> None:
        self._program, self.max_tokens = kernels.program(model, held), kernels.max_tokens(model)
        self._kernels, self._model, self._held = kernels, model, held
        self.adapter = kernels.name

    async def reserve(self, slots: int) -> None:
        with _reporting_memory():
            state = {
                name: self._kernels.hold(np.resize(old.copy(), (slots, *old.shape[1:])))
                for name, old in self._held.state.items()
            }
            self._install(self._kernels, self._model, replace(self._held, state=state))
        self.slots = slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        for name, array in state.items():
            self._held.state[name][slot] = array

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        return {name: array[slot].copy() for name, array in self._held.state.items()}

    async def step(self, step: Step) -> Results:
        return self._program(step)

    async def machine(self, plan: Plan, tokens: int) -> Machine:
        with _reporting_memory():
            return self._kernels.machine(plan, self._held, tokens)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        recipe, packed = next(pair for pair in self._packed.items() if pair[0].matrix == matrix)
        for start, stop in row_slices(*packed.data.shape):
            yield self._kernels.stored(recipe, packed, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        return {
            "kernels": self._kernels.name,
            "threads": self._kernels.threads,
            "max_weight_bytes": MAX_WEIGHT_BYTES,
            "max_rows": self.max_tokens,
        }

    def dispose(self) -> None:
        self._packed, self._held = {}, Held({}, {}, {})
        self._program = lambda step: Results()  # a program keeps its weights alive
        self._kernels.close()
        self._kernels = NumpyKernels()  # and the others, their memory


async def _best_kernels(model: Model, size: int) -> KernelSet:
    useful = max(1, model.multiplications // THREAD_MULTIPLICATIONS)
    library = await open_library(most_threads=useful) if size <= WASM_WEIGHT_BYTES else None
    return WasmKernels(library) if library else NumpyKernels()


async def _pack(
    kernels: KernelSet,
    recipes: list[Recipe],
    known: Mapping[Recipe, PackedMatrix],
    progress: Progress,
) -> dict[Recipe, PackedMatrix]:
    packed = {recipe: known[recipe] for recipe in recipes if recipe in known}
    missing = [recipe for recipe in recipes if recipe not in packed]
    done, total = 0, sum(recipe.nbytes for recipe in missing)
    for recipe in missing:
        packed[recipe] = await kernels.load_matrix(recipe)
        done += recipe.nbytes
        progress("weights", done, total)
        await asyncio.sleep(0)  # a load can be cancelled
    return packed


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OutOfMemoryError(
            f"This model takes {size / 2**30:.1f} GiB, and the cpu back end holds at most "
            f"{limit / 2**30:.1f} GiB. Quantise it, or choose a smaller model."
        )


def _check_hooks(model: Model) -> None:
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
