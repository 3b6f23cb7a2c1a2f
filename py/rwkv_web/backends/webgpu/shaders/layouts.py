"""How each type's rows lie in a GPU buffer.

Blocks of 18, 34 or 210 bytes cannot be read in aligned 16-byte loads. So a row holds first the
body of each block, a multiple of 16 bytes, and then what is left of each, its tail. The bytes
are the file's own; only their order changes.

A 16-bit matrix with a sparse input lies in strips instead: 32 rows, column after column.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.webgpu.shaders.rounding import divide_up, round_up
from rwkv_web.formats.blocks import IQ4_NL_VALUES
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.quantisers import LEVELS
from rwkv_web.models.weights import Recipe

STRIP_ROWS = 32
LOAD_BYTES = 16
# The types whose four-bit codes are indices into 16 levels.
LOOKED_UP = {"IQ4_NL": IQ4_NL_VALUES, "IQ4_XS": IQ4_NL_VALUES, **LEVELS}


@dataclass(frozen=True)
class KernelFormat:
    """A type as the kernels see it. `file` names its snippets in wgsl/decode and wgsl/encode."""

    name: str
    file: str
    span: int  # neighbouring values that have one scale, and are decoded together
    body: tuple[int, int]  # the range of a block's bytes that is its body: at its start or end
    partner: int = 0  # spans i and i ^ partner lie in the same 16 bytes
    # The rest is set for one matrix or one shader.
    in_strips: bool = False
    shares_levels: bool = False  # it looks them up in shared memory
    scales_sums: bool = False  # a span's sum is scaled, and not each of its codes
    index: int = 0  # among the formats of one shader

    @property
    def vectors(self) -> int:
        """A span, in vectors of four."""
        return self.span // 4

    @property
    def together(self) -> tuple[int, ...]:
        """The spans that one fetch serves, counted from the first."""
        return (0, self.partner) if self.partner else (0,)

    @property
    def fetched(self) -> int:
        """How many values one fetch serves."""
        return self.span * len(self.together)

    @property
    def scaled(self) -> bool:
        return self.name not in ("F32", "F16", "BF16")

    @property
    def looked_up(self) -> bool:
        return self.name in LOOKED_UP

    @property
    def levels(self) -> str:
        """Its levels, as WGSL."""
        return ", ".join(f"{level:.9f}" for level in LOOKED_UP[self.name])

    @property
    def first_level(self) -> int:
        """Where its part of `level_pairs` starts."""
        return 256 * list(LOOKED_UP).index(self.name)


FORMATS = {
    each.name: each
    for each in [
        KernelFormat("F32", "f32", span=4, body=(0, 4)),
        KernelFormat("F16", "f16", span=8, body=(0, 2)),
        KernelFormat("BF16", "bf16", span=8, body=(0, 2)),
        KernelFormat("Q8_0", "q8_0", span=16, body=(2, 34)),
        KernelFormat("Q4_0", "q4_0", span=16, body=(2, 18), partner=1),
        KernelFormat("Q4_1", "q4_1", span=16, body=(4, 20), partner=1),
        KernelFormat("Q5_0", "q5_0", span=16, body=(6, 22), partner=1),
        KernelFormat("Q5_1", "q5_1", span=16, body=(8, 24), partner=1),
        KernelFormat("IQ4_NL", "iq4_nl", span=16, body=(2, 18), partner=1),
        KernelFormat("IQ4_XS", "iq4_xs", span=16, body=(8, 136), partner=1),
        KernelFormat("Q2_K", "q2_k", span=16, body=(0, 80), partner=2),
        KernelFormat("Q3_K", "q3_k", span=16, body=(0, 96)),
        KernelFormat("Q4_K", "q4_k", span=16, body=(0, 144), partner=2),
        KernelFormat("Q5_K", "q5_k", span=16, body=(0, 176), partner=2),
        KernelFormat("Q6_K", "q6_k", span=16, body=(0, 208)),
        KernelFormat("INT8", "int8", span=16, body=(4, 132)),
        KernelFormat("NF4", "levels", span=16, body=(2, 34), partner=1),
        KernelFormat("SF4", "levels", span=16, body=(2, 34), partner=1),
    ]
}


def level_pairs() -> Floats:
    """`levels` of wgsl/include/weights.wgsl: [type, high four bits, low four bits, 2]."""
    pairs = [np.stack(np.meshgrid(levels, levels), axis=2) for levels in LOOKED_UP.values()]
    return np.array(pairs, np.float32)


class Place(NamedTuple):
    """`Place` of wgsl/include/weights.wgsl. All but `rows` count 16 bytes."""

    start: int
    stride: int
    tail: int
    rows: int


class RowLayout:
    """The rows of one type and length: all of a row's bodies, and then all of its tails."""

    granule = 4  # a matrix is only cut at multiples of this many rows: kernels write four at once

    def __init__(self, dtype: DType, columns: int) -> None:
        self.dtype = dtype
        self.columns = columns
        self.format = FORMATS[dtype.name]
        self._blocks = divide_up(columns, dtype.block)
        first, last = self.format.body
        tail_size = dtype.block_bytes - (last - first)
        self._body_bytes = self._blocks * (last - first)
        self._tail_bytes = self._blocks * tail_size
        self._tail_start = round_up(self._body_bytes, LOAD_BYTES)
        tail = slice(0, first) if first else slice(last, None)
        self._in_block = slice(first, last), tail
        self.row_bytes = self._tail_start + round_up(self._tail_bytes, LOAD_BYTES)

    def place(self, offset: int, rows: int) -> Place:
        start, stride, tail = (n // LOAD_BYTES for n in (offset, self.row_bytes, self._tail_start))
        return Place(start, stride, tail, rows)

    def arrange(self, stored: Bytes) -> Bytes:
        """Rows as a file has them -> rows as the GPU has them."""
        if self._body_bytes == self.row_bytes:
            return stored
        arranged = np.zeros((len(stored), self.row_bytes), np.uint8)
        for in_file, on_gpu in self._parts(stored, arranged):
            _copy_runs(in_file, on_gpu)
        return arranged

    def restore(self, arranged: Bytes) -> Bytes:
        """The reverse of `arrange`."""
        stored = np.empty((len(arranged), self.dtype.row_bytes(self.columns)), np.uint8)
        for in_file, on_gpu in self._parts(stored, arranged):
            _copy_runs(on_gpu, in_file)
        return stored

    def _parts(self, stored: Bytes, arranged: Bytes) -> list[tuple[Bytes, Bytes]]:
        """Views of the bodies and of the tails on both sides, each [rows, blocks, bytes]."""
        blocks = stored.reshape(len(stored), self._blocks, -1)
        bodies = arranged[:, : self._body_bytes]
        tails = arranged[:, self._tail_start : self._tail_start + self._tail_bytes]
        return [
            (blocks[:, :, within], part.reshape(len(stored), self._blocks, -1))
            for within, part in zip(self._in_block, (bodies, tails), strict=True)
            if part.size
        ]


def _copy_runs(source: Bytes, target: Bytes) -> None:
    """Copies each run along the last axis as one element, which NumPy does thrice as quickly."""
    run = np.dtype((np.void, source.shape[-1]))
    target.view(run)[...] = source.view(run)


class StripLayout(RowLayout):
    """Strips of rows, column after column. wgsl/load/interleave.wgsl makes them from rows."""

    granule = STRIP_ROWS

    def __init__(self, dtype: DType, columns: int) -> None:
        super().__init__(dtype, columns)
        self.format = replace(self.format, in_strips=True)

    def restore(self, arranged: Bytes) -> Bytes:
        strips = arranged.view(np.uint16).reshape(-1, self.columns, STRIP_ROWS)
        return strips.swapaxes(1, 2).copy().view(np.uint8).reshape(arranged.shape)


def layout_of(recipe: Recipe) -> RowLayout:
    """Strips for a 16-bit matrix with a sparse input, if it divides into them; or else rows."""
    matrix = recipe.matrix
    whole_strips = matrix.rows % STRIP_ROWS == 0 and matrix.columns % 32 == 0
    in_strips = matrix.sparse_input and whole_strips and recipe.dtype.name in ("F16", "BF16")
    if in_strips:
        return StripLayout(recipe.dtype, matrix.columns)
    return RowLayout(recipe.dtype, matrix.columns)
