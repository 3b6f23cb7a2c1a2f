"""How each type's rows lie in a GPU buffer.

Blocks of 18, 34 or 210 bytes cannot be read in aligned 16-byte loads. So a row holds first the
body of each block, a multiple of 16 bytes, and then what is left of each, its tail. The bytes
are the file's own; only their order changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.quantisers import LEVELS


@dataclass(frozen=True)
class Format:
    """A type as the kernels see it. `file` names its snippets in wgsl/decode and wgsl/encode."""

    name: str
    file: str
    span: int  # values that one call decodes
    body: tuple[int, int]  # its bytes within a block, at the start or the end
    levels: str = ""
    index: int = 0  # among the formats of one shader

    @property
    def vectors(self) -> int:
        return self.span // 4


FORMATS = {
    name: Format(name, name.lower(), span, body)
    for name, (span, body) in {
        "F32": (4, (0, 4)),
        "F16": (8, (0, 2)),
        "BF16": (8, (0, 2)),
        "Q8_0": (16, (2, 34)),
        "Q4_0": (32, (2, 18)),
        "Q4_1": (32, (4, 20)),
        "Q5_0": (32, (6, 22)),
        "Q5_1": (32, (8, 24)),
        "IQ4_NL": (32, (2, 18)),
        "Q2_K": (16, (0, 80)),
        "Q3_K": (16, (0, 96)),
        "Q4_K": (32, (0, 144)),
        "Q5_K": (32, (0, 176)),
        "Q6_K": (16, (0, 208)),
        "INT8": (16, (4, 132)),
    }.items()
} | {
    name: Format(name, "levels", 32, (2, 34), ", ".join(f"{level:.9f}" for level in levels))
    for name, levels in LEVELS.items()
}


class Place(NamedTuple):
    """`Place` of wgsl/include/weights.wgsl. All but `rows` count 16 bytes."""

    start: int
    stride: int
    tail: int
    rows: int


class RowLayout:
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


def _aligned(size: int) -> int:
    return size + -size % 16
