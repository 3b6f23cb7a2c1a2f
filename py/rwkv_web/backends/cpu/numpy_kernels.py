"""The reference implementations as a family of kernels, for where WebAssembly's cannot run."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Capacity, Step
from rwkv_web.backends.cpu.kernels import Action, Operands
from rwkv_web.backends.cpu.matrices import PackedMatrix, load_matrix
from rwkv_web.backends.cpu.reference import ReferenceCall, Values
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.models.graph import Stage, Value, product
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe

# Decoding a matrix takes NumPy several times as long as multiplying by it, so up to this many
# bytes of decoded floats are cached. Pyodide's heap has no room for them.
DECODED_CACHE_BYTES = 0 if sys.platform == "emscripten" else 4 << 30
# A stop request is only seen between steps, and a derivative stacks several states for each token.
MAX_TOKENS = 32


class NumpyKernels:
    """The `KernelSet` that runs on NumPy, where WebAssembly cannot be used."""

    name = "NumPy"
    threads = 1  # its BLAS may have more
    task_multiplications = 1 << 28

    def hold(self, values: Floats) -> Floats:
        return values

    def inference_tokens(self, model: Model) -> int:
        return MAX_TOKENS

    def training_tokens(self, model: Model) -> int:
        return MAX_TOKENS

    async def load_matrices(
        self, recipes: Sequence[Recipe], on_loaded: Callable[[Recipe, PackedMatrix], object]
    ) -> None:
        for recipe in recipes:
            on_loaded(recipe, await load_matrix(recipe))
            await asyncio.sleep(0)  # so that a load can be cancelled

    def empty_matrix(self, matrix: Matrix) -> PackedMatrix:
        data = np.zeros((matrix.rows, F32.row_bytes(matrix.columns)), np.uint8)
        return PackedMatrix(data, F32, matrix.columns)

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        return np.asarray(matrix.data[start:stop])

    def workspace(self, model: Model, operands: Operands, capacity: Capacity) -> "NumpyWorkspace":
        return NumpyWorkspace(model, operands, capacity)

    def use_threads(self, count: int) -> None:
        pass

    def close(self) -> None:
        pass


class NumpyWorkspace:
    """Values as NumPy arrays, each of which is dropped after its last reader. See `Workspace`."""

    def __init__(self, model: Model, operands: Operands, capacity: Capacity) -> None:
        self.nbytes = capacity.tokens * model.token_bytes
        self._operands = replace(operands, matrices=_with_decoded_cache(operands.matrices, model))
        self._head_size = model.spec.head_size
        self._values: Values = {}

        last_reader = {
            value: reader
            for part in model.parts
            for reader in part
            for value in reader.reads.values()
        }
        self._dead_after: dict[Stage | Point, list[Value]] = defaultdict(list)
        for value, reader in last_reader.items():
            if value not in (model.hidden, model.logits):
                self._dead_after[reader].append(value)

    def bind(self, stages: Sequence[Stage]) -> Action:
        calls = [
            (ReferenceCall(stage, self._operands, self._head_size), self._dead_after[stage])
            for stage in stages
        ]

        def run(rows: int) -> None:
            with np.errstate(all="ignore"):  # the caller reports results that are not finite
                for call, dead in calls:
                    call(self._step, self._values)
                    for value in dead:
                        self._values.pop(value, None)

        return run

    def describe(self, step: Step) -> None:
        self._step = step
        self._values = dict(step.given)

    def read(self, value: Value, rows: int) -> Floats:
        return self._values[value].copy()

    def write(self, value: Value, array: Floats) -> None:
        self._values[value] = array


@dataclass(frozen=True)
class _Decoded:
    """A matrix that is decoded once, when it is first multiplied."""

    packed: PackedMatrix

    def multiply(self, x: Floats) -> Floats:
        return x @ self.packed.cached_floats.T

    def multiply_back(self, d_out: Floats) -> Floats:
        return d_out @ self.packed.cached_floats


def _with_decoded_cache(packed: Mapping[Matrix, PackedMatrix], model: Model) -> dict[Matrix, Any]:
    matrices: dict[Matrix, Any] = dict(packed)
    if any(matrix.dtype in QUANTS.values() for matrix in packed.values()):
        return matrices  # the user asked to save memory
    changing = set(model.trained_matrices)
    room = DECODED_CACHE_BYTES
    for stage in model.stages:
        size = 4 * stage.multiplications
        if stage.kind is product and size <= room and stage.operands["matrix"] not in changing:
            matrix = stage.operands["matrix"]
            matrices[matrix] = _Decoded(packed[matrix])
            room -= size
    return matrices
