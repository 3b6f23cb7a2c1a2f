"""What the cpu back end asks of its kernels, and the choice between the two kinds."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.weights import Recipe

Program = Callable[[Step], Results]


@dataclass(frozen=True)
class Held:
    """The numbers that a program works on."""

    vectors: Mapping[Vector, Floats]
    matrices: Mapping[Matrix, PackedMatrix]
    state: Mapping[str, Floats]  # each [slots, *memory.shape]


class Kernels(Protocol):
    name: str

    def max_rows(self, model: Model) -> int: ...

    async def load_matrix(self, recipe: Recipe) -> PackedMatrix: ...

    def stored(self, recipe: Recipe, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
        """Rows of a loaded matrix, in its recipe's type and scale."""

    def program(self, model: Model, hooks: Sequence[Hook], held: Held) -> Program: ...


def best_kernels() -> Kernels:
    if sys.platform == "emscripten":
        from rwkv_web.backends.cpu.wasm.kernels import WasmKernels
        from rwkv_web.backends.cpu.wasm.library import best_library

        if library := best_library():
            return WasmKernels(library)

    from rwkv_web.backends.cpu.numpy_kernels import NumpyKernels

    return NumpyKernels()
