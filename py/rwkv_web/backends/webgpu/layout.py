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
from rwkv_web.formats.blocks import IQ4_NL_VALUES
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.quantisers import LEVELS
from rwkv_web.models.weights import Recipe

STRIP_ROWS = 32
LOOKED_UP = {"IQ4_NL": IQ4_NL_VALUES, "IQ4_XS": IQ4_NL_VALUES, **LEVELS}


@dataclass(frozen=True)
class KernelFormat:
    """A type as the kernels see it. `file` names its snippets in wgsl/decode and wgsl/encode."""

    name: str
    file: str
    span: int  # neighbouring values that have one scale, and are decoded together
    body: tuple[int, int]  # its bytes within a block, at the start or the end
    partner: int = 0  # spans i and i ^ partner lie in the same 16 bytes
    in_strips: bool = False
    shares_levels: bool = False  # it looks them up in shared memory
    scales_sums: bool = False  # a span's sum is scaled, and not each of its codes
    index: int = 0  # among the formats of one shader

    @property
    def vectors(self) -> int:
        return self.span // 4

    @property
    def together(self) -> tuple[int, ...]:
        """The spans that one fetch serves, counted from the first."""
        return (0, self.partner) if self.partner else (0,)

    @property
    def fetched(self) -> int:
        return self.span * len(self.together)

    @property
    def scaled(self) -> bool:
        return self.name not in ("F32", "F16", "BF16")

    @property
    def looked_up(self) -> bool:
        return self.name in LOOKED_UP

    @property
    def levels(self) -> str:
        return ", ".join(f"{level:.9f}" for level in LOOKED_UP[self.name])

    @property
    def first_level(self) -> int:
        return 256 * list(LOOKED_UP).index(self.name)


FORMATS = {
    name: KernelFormat(name, name.lower(), span, body, partner)
    for name, (span, body, partner) in {
        "F32": (4, (0, 4), 0),
        "F16": (8, (0, 2), 0),
        "BF16": (8, (0, 2), 0),
        "Q8_0": (16, (2, 34), 0),
        "Q4_0": (16, (2, 18), 1),
        "Q4_1": (16, (4, 20), 1),
        "Q5_0": (16, (6, 22), 1),
        "Q5_1": (16, (8, 24), 1),
        "IQ4_NL": (16, (2, 18), 1),
        "IQ4_XS": (16, (8, 136), 1),
        "Q2_K": (16, (0, 80), 2),
        "Q3_K": (16, (0, 96), 0),
        "Q4_K": (16, (0, 144), 2),
        "Q5_K": (16, (0, 176), 2),
        "Q6_K": (16, (0, 208), 0),
        "INT8": (16, (4, 132), 0),
    }.items()
} | {name: KernelFormat(name, "levels", 16, (2, 34), 1) for name in LEVELS}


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
    granule = 4  # a matrix is only cut at multiples of this many rows: kernels write four at once

    def __init__(self, dtype: DType, columns: int) -> None:
        self.dtype, self.columns = dtype, columns
        self.format = FORMATS[dtype.name]
        self._blocks = -(-columns // dtype.block)
        first, last = self.format.body
        tail_size = dtype.block_bytes - (last - first)
        self._body_bytes = self._blocks * (last - first)
        self._tail_bytes = self._blocks * tail_size
        self._tail_start = _aligned(self._body_bytes)
        self._in_block = slice(first, last), slice(0, first) if first else slice(last, None)
        self.row_bytes = self._tail_start + _aligned(self._tail_bytes)

    def place(self, offset: int, rows: int) -> Place:
        return Place(offset // 16, self.row_bytes // 16, self._tail_start // 16, rows)

    def arrange(self, stored: Bytes) -> Bytes:
        """Rows as a file has them -> rows as the GPU has them."""
        if self._body_bytes == self.row_bytes:
            return stored
        arranged = np.zeros((len(stored), self.row_bytes), np.uint8)
        for in_file, on_gpu in self._parts(stored, arranged):
            on_gpu[...] = in_file
        return arranged

    def restore(self, arranged: Bytes) -> Bytes:
        stored = np.empty((len(arranged), self.dtype.row_bytes(self.columns)), np.uint8)
        for in_file, on_gpu in self._parts(stored, arranged):
            in_file[...] = on_gpu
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


class StripLayout(RowLayout):
    """wgsl/interleave.wgsl turns arranged rows into strips."""

    granule = STRIP_ROWS

    def __init__(self, dtype: DType, columns: int) -> None:
        super().__init__(dtype, columns)
        self.format = replace(self.format, in_strips=True)

    def restore(self, arranged: Bytes) -> Bytes:
        strips = arranged.view(np.uint16).reshape(-1, self.columns, STRIP_ROWS)
        return strips.swapaxes(1, 2).copy().view(np.uint8).reshape(arranged.shape)


def layout_of(recipe: Recipe) -> RowLayout:
    matrix = recipe.matrix
    whole_strips = matrix.rows % STRIP_ROWS == 0 and matrix.columns % 32 == 0
    in_strips = matrix.sparse_input and whole_strips and recipe.dtype.name in ("F16", "BF16")
    return (StripLayout if in_strips else RowLayout)(recipe.dtype, matrix.columns)


def _aligned(size: int) -> int:
    return size + -size % 16
