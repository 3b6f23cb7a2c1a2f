"""The cpu back end: it chooses a family of kernels, and holds a model's weights for them."""

import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import (
    Capacity,
    Confirm,
    Progress,
    Results,
    Step,
    always_confirm,
    max_outputs,
    row_slices,
)
from rwkv_web.backends.cpu.executor import CpuExecutor
from rwkv_web.backends.cpu.kernels import KernelSet, Operands
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels
from rwkv_web.backends.cpu.thread_search import ThreadSearch
from rwkv_web.backends.cpu.wasm.host import WasmUnavailableError
from rwkv_web.backends.cpu.wasm.kernels import WasmKernels, memory_needed
from rwkv_web.backends.cpu.wasm.library import open_library
from rwkv_web.errors import Message, Option, OptionError, OutOfMemoryError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.plan import Plan
from rwkv_web.models.weights import Recipe, Weights

# What NumPy may hold. Pyodide's heap is only dependable below 2 GiB.
NUMPY_WEIGHT_BYTES = 1536 << 20 if sys.platform == "emscripten" else 16 << 30
# The kernels have 4 GiB of addresses, and states and working space take some.
WASM_WEIGHT_BYTES = 3584 << 20
MAX_WEIGHT_BYTES = max(NUMPY_WEIGHT_BYTES, WASM_WEIGHT_BYTES)
# A thread needs this many of a token's multiplications, or it would mostly wait for the others.
THREAD_MULTIPLICATIONS = 1 << 21


@dataclass(frozen=True)
class CpuWeights:
    """A model's weights, in the memory of one family of kernels."""

    kernels: KernelSet
    packed: Mapping[Recipe, PackedMatrix]
    operands: Operands


class CpuBackend:
    """The `Backend` that runs a model on the CPU, with WebAssembly kernels or NumPy."""

    name = "cpu"

    def __init__(self, kernels: KernelSet | None = None) -> None:
        """Without `kernels`, the first load takes the fastest that can hold its model."""
        self.adapter = ""
        self.weight_bytes = 0
        self.slots = 1
        self.max_tokens = 1
        self.warnings: list[str] = []
        self._kernels = kernels
        self._thread_search = ThreadSearch(1)
        self._loaded: tuple[CpuWeights, CpuExecutor] | None = None

    @property
    def weights(self) -> CpuWeights:
        assert self._loaded, "no model is loaded"
        return self._loaded[0]

    @property
    def inference(self) -> CpuExecutor:
        assert self._loaded, "no model is loaded"
        return self._loaded[1]

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        size = weights.nbytes(model)
        _check_size(size, MAX_WEIGHT_BYTES)
        _check_hooks(model)
        if self._kernels is None:
            self._kernels, self.warnings = await _fastest_kernels(model, weights)
        kernels, warnings = self._kernels, self.warnings

        async def prepare(kernels: KernelSet) -> tuple[CpuWeights, CpuExecutor]:
            if isinstance(kernels, NumpyKernels):
                _check_size(size, NUMPY_WEIGHT_BYTES)
            loaded = await self._load_weights(kernels, model, weights, progress)
            return loaded, _compile_inference(loaded, model, self.slots)

        with _reporting_memory():
            try:
                prepared = await prepare(kernels)
            except MemoryError:
                numpy_holds_more = NUMPY_WEIGHT_BYTES > WASM_WEIGHT_BYTES
                if isinstance(kernels, NumpyKernels) or not numpy_holds_more:
                    raise
                prepared = await prepare(NumpyKernels())
                warnings = [self._out_of_kernel_memory_warning()]
        await confirm()
        self._install(*prepared)
        self.weight_bytes = size
        self.warnings = warnings

    def _out_of_kernel_memory_warning(self) -> Message:
        if self._loaded:
            return _numpy_warning(
                "the adapted matrices do not fit beside the old ones in the kernels' 4 GiB. "
                "To keep the kernels, load the model again with the adapter as ",
                Option("lora"),
                ".",
            )
        return _numpy_warning("the kernels could not get enough memory for this model.")

    async def _load_weights(
        self, kernels: KernelSet, model: Model, weights: Weights, progress: Progress
    ) -> CpuWeights:
        """New matrices stand beside the old ones until the change is confirmed."""
        kernels.use_threads(kernels.threads)
        reusable = self.weights.packed if self._loaded and self.weights.kernels is kernels else {}
        recipes = weights.recipes(model)
        packed = {recipe: reusable[recipe] for recipe in recipes if recipe in reusable}
        missing = [recipe for recipe in recipes if recipe not in packed]
        done, total = 0, sum(recipe.nbytes for recipe in missing)

        def on_loaded(recipe: Recipe, matrix: PackedMatrix) -> None:
            nonlocal done
            packed[recipe] = matrix
            done += recipe.nbytes
            progress("weights", done, total)

        await kernels.load_matrices(missing, on_loaded)
        vectors = await weights.vectors(model)
        operands = Operands(
            {vector: kernels.hold(values) for vector, values in vectors.items()},
            {recipe.matrix: matrix for recipe, matrix in packed.items()},
        )
        return CpuWeights(kernels, packed, operands)

    def _install(self, weights: CpuWeights, executor: CpuExecutor) -> None:
        if self._loaded:
            self.inference.free()
        if not self._loaded or weights is not self.weights:
            self._thread_search = ThreadSearch(weights.kernels.threads)
        self._loaded = weights, executor
        self._kernels = weights.kernels
        self.adapter = weights.kernels.name
        self.max_tokens = executor.tokens
        self.slots = executor.capacity.slots

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        _check_hooks(model)
        with _reporting_memory():
            executor = _compile_inference(self.weights, model, self.slots)
        await confirm()
        self._install(self.weights, executor)

    async def reserve(self, slots: int) -> None:
        model = self.inference.model
        with _reporting_memory():
            executor = _compile_inference(self.weights, model, slots)
            for slot in range(self.slots):
                arrays = await self.inference.read_memories(model.memories, slot)
                for memory, array in zip(model.memories, arrays, strict=True):
                    executor.write(memory, array, slot)
        self._install(self.weights, executor)

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        for memory in self.inference.model.memories:
            self.inference.write(memory, state[memory.name], slot)

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        memories = self.inference.model.memories
        arrays = await self.inference.read_memories(memories, slot)
        return {memory.name: array for memory, array in zip(memories, arrays, strict=True)}

    async def step(self, step: Step) -> Results:
        kernels = self.weights.kernels
        if len(step.tokens) > 1:  # limited by arithmetic, which every thread helps with
            kernels.use_threads(kernels.threads)
            return await self.inference.run(step)

        kernels.use_threads(self._thread_search.threads)
        started = time.perf_counter()
        results = await self.inference.run(step)
        if "logits" in step.wants:  # a step without the head would seem quicker
            self._thread_search.record(time.perf_counter() - started)
        return results

    async def executor(self, plan: Plan, tokens: int) -> CpuExecutor:
        kernels, operands = self.weights.kernels, self.weights.operands
        kernels.use_threads(kernels.threads)
        tokens = min(tokens, kernels.training_tokens(plan))
        capacity = Capacity(tokens, outputs=tokens)
        with _reporting_memory():
            return CpuExecutor(kernels, plan, operands, capacity, kernels.task_multiplications)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        weights = self.weights
        recipe = next(recipe for recipe in weights.packed if recipe.matrix == matrix)
        packed = weights.packed[recipe]
        for start, stop in row_slices(*packed.data.shape):
            yield weights.kernels.stored(recipe, packed, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        return {
            "kernels": self.adapter,
            "threads": self._kernels.threads if self._kernels else 1,
            "decode_threads": self._thread_search.threads,
            "max_weight_bytes": MAX_WEIGHT_BYTES,
        }

    def dispose(self) -> None:
        if self._loaded:
            self.inference.free()
        if self._kernels:
            self._kernels.close()
        self._loaded = None
        self._kernels = None


def _compile_inference(weights: CpuWeights, model: Model, slots: int) -> CpuExecutor:
    tokens = weights.kernels.inference_tokens(model)
    capacity = Capacity(tokens, max_outputs(model, tokens), slots)
    return CpuExecutor(weights.kernels, model, weights.operands, capacity)


async def _fastest_kernels(model: Model, weights: Weights) -> tuple[KernelSet, list[str]]:
    """The WebAssembly kernels, or else NumPy with a warning that says why."""
    size = weights.nbytes(model)
    if size > WASM_WEIGHT_BYTES:
        warning = _numpy_warning(
            f"its weights take {_gib(size)}, and the kernels hold at most "
            f"{_gib(WASM_WEIGHT_BYTES)}. It may fit with int8 or nf4 as ",
            Option("quant"),
            ".",
        )
        return NumpyKernels(), [warning]
    useful_threads = max(1, model.multiplications // THREAD_MULTIPLICATIONS)
    try:
        library = await open_library(useful_threads, memory_needed(model, weights))
    except WasmUnavailableError as cause:
        return NumpyKernels(), [_numpy_warning(f"{cause}.")]
    return WasmKernels(library), []


def _numpy_warning(*cause: str | Option) -> Message:
    return Message(
        "This model runs on NumPy, which is many times slower than the CPU kernels, because ",
        *cause,
    )


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OutOfMemoryError(
            f"This model takes {_gib(size)}, and the cpu back end holds at most {_gib(limit)}. "
            "Quantise it, or choose a smaller model.",
            reason="too-large",
            needed=size,
            limit=limit,
        )


def _check_hooks(model: Model) -> None:
    for point in model.points:
        if point.hook.function is None:
            raise OptionError(
                f"The hook at {point.name} has only WGSL, which the cpu back end cannot run. "
                "Give it a function too."
            )


@contextmanager
def _reporting_memory() -> Iterator[None]:
    """Turns a MemoryError into the error that users see."""
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError(
            "Memory ran out. Quantise the model, or choose a smaller one."
        ) from None
