"""The WebAssembly kernels as a family for the cpu back end."""

from collections.abc import Callable, Sequence

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Capacity
from rwkv_web.backends.cpu.kernels import Operands
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.heap import HeapArray
from rwkv_web.backends.cpu.wasm.library import Library
from rwkv_web.backends.cpu.wasm.packing import (
    empty_rows,
    pack,
    rescale_halves,
    rows_as_in_file,
    slices_of,
)
from rwkv_web.backends.cpu.wasm.workspace import WasmWorkspace
from rwkv_web.formats.dtypes import F16, F32
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import MatrixSlice, ReadSlice, Recipe, Weights, read_slices_ahead

# A stop request is only seen between steps, or between tasks. A desktop core takes about a fifth
# of a second for either: a task has fewer multiplications, since derivatives are slower.
STEP_MULTIPLICATIONS = 6 * 10**9
TASK_MULTIPLICATIONS = 1 << 31
MAX_TASK_OVERRUN = 4  # a task is at least one product, which may take this many times as long
MIN_TOKENS = 16  # enough to pay for unpacking the weights

WORKING_BYTES = 512 << 20  # for the values of inference and of training, and for a LoRA in training
STATE_COPIES = 32  # a full batch's states, twice over while the batch grows


class WasmKernels:
    """The `KernelSet` that runs on the WebAssembly SIMD kernels."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.threads = library.threads
        self._active_threads = library.threads
        self.name = library.name
        if self.threads > 1:
            self.name += f", {self.threads} threads"
        self.task_multiplications = TASK_MULTIPLICATIONS * self.threads

    def hold(self, values: Floats) -> HeapArray:
        return self.library.heap.hold(values)

    def inference_tokens(self, model: Model) -> int:
        affordable = STEP_MULTIPLICATIONS * self.threads // model.multiplications
        whole_tiles = affordable - affordable % self.library.symbol("tile_tokens")
        # Two threads read twice the tokens in the same time, and unpack each weight half as often.
        fewest = MIN_TOKENS * min(self.threads, 2)
        return min(self.library.symbol("batch_tokens"), max(fewest, whole_tiles))

    def training_tokens(self, model: Model) -> int:
        largest = max(stage.multiplications for stage in model.stages)
        affordable = MAX_TASK_OVERRUN * self.task_multiplications // largest
        return max(MIN_TOKENS, affordable - affordable % MIN_TOKENS)

    async def load_matrix(self, recipe: Recipe, read: ReadSlice = MatrixSlice.read) -> PackedMatrix:
        return await pack(self.library, recipe, read)

    async def load_matrices(
        self, recipes: Sequence[Recipe], on_loaded: Callable[[Recipe, PackedMatrix], object]
    ) -> None:
        self.library.heap.reserve(sum(recipe.nbytes for recipe in recipes))
        plan = [matrix_slice for recipe in recipes for matrix_slice in slices_of(recipe)]
        async with read_slices_ahead(plan) as ahead:
            for recipe in recipes:
                on_loaded(recipe, await self.load_matrix(recipe, ahead.read))

    def empty_matrix(self, matrix: Matrix) -> PackedMatrix:
        data = empty_rows(self.library, matrix.rows, F32.row_bytes(matrix.columns))
        return PackedMatrix(data, F32, matrix.columns)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        if matrix.scale == recipe.scale:
            return rows_as_in_file(self.library, matrix, start, stop)
        rows: HeapArray = matrix.data[start:stop]
        original = self.library.heap.empty(rows.shape, np.uint8)  # `pack` scaled these f16s up
        rescale_halves(self.library, rows, matrix.scale / recipe.scale, original)
        return original.copy()

    def workspace(self, model: Model, operands: Operands, capacity: Capacity) -> WasmWorkspace:
        return WasmWorkspace(self.library, model, operands, capacity)

    def use_threads(self, count: int) -> None:
        if count != self._active_threads:  # a call into the kernels costs more than this check
            self.library.use_threads(count)
            self._active_threads = count

    def close(self) -> None:
        self.library.close()


def memory_needed(model: Model, weights: Weights) -> int:
    """The most bytes that the kernels' memory may come to hold, in the life of this model.

    An adapter can turn every packed matrix into f16, and during a change of adapters the new
    matrices stand beside the old.
    """
    adapted = sum(
        max(recipe.nbytes, recipe.matrix.rows * F16.row_bytes(recipe.matrix.columns))
        for recipe in weights.recipes(model)
    )
    state = 4 * sum(memory.size for memory in model.memories)
    return 2 * adapted + STATE_COPIES * state + WORKING_BYTES
