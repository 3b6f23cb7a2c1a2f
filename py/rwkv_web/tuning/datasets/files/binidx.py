"""binidx, the pair of files that RWKV's trainers read: token ids in a .bin, indexed by a .idx.

The index is little-endian: a header, then an i32 length for each sequence of tokens, an i64 byte
offset for each sequence, and the i64 numbers of the sequences at which documents begin and end.
"""

import struct
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.errors import FileError
from rwkv_web.sources import Source

MAGIC = b"MMIDIDX\0\0"
VERSION = 1
SLICE_TOKENS = 64 << 10

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, document bounds
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


@dataclass(frozen=True)
class Binidx:
    """An open pair of files."""

    tokens: Source  # the .bin
    dtype: np.dtype[Any]
    lengths: NDArray[np.int64]  # [sequences], in tokens
    offsets: NDArray[np.int64]  # [sequences], in bytes
    document_bounds: NDArray[np.int64]  # [documents + 1], as numbers of sequences

    @property
    def document_count(self) -> int:
        return len(self.document_bounds) - 1

    async def read_document(self, index: int) -> AsyncIterator[list[int]]:
        """The token ids of one document, in slices."""
        for sequence in range(self.document_bounds[index], self.document_bounds[index + 1]):
            length = int(self.lengths[sequence])
            for first in range(0, length, SLICE_TOKENS):
                offset = int(self.offsets[sequence]) + first * self.dtype.itemsize
                size = min(SLICE_TOKENS, length - first) * self.dtype.itemsize
                data = await self.tokens.read(offset, size)
                yield data.view(self.dtype).tolist()


async def is_index(source: Source) -> bool:
    start = await source.read(0, min(source.size, len(MAGIC)))
    return start.tobytes() == MAGIC


async def open_binidx(index: Source, tokens: Source) -> Binidx:
    """Read the index, and check that it describes `tokens`."""
    if not await is_index(index):
        raise FileError(
            f"{index.name} is not a binidx index: it does not start with MMIDIDX.",
            reason="unknown-format",
            file=index.name,
        )
    header = await index.read(0, _HEADER.size)
    _, version, type_code, count, bound_count = _HEADER.unpack(header.tobytes())
    if version != VERSION:
        raise FileError(f"{index.name} is binidx of version {version}, and only 1 is read.")
    if type_code not in _TOKEN_TYPES:
        raise _damaged(index, f"its type {type_code} is not one of whole numbers")
    dtype = np.dtype(_TOKEN_TYPES[type_code])

    tables = (await index.read(_HEADER.size, 12 * count + 8 * bound_count)).tobytes()
    lengths = np.frombuffer(tables, "<i4", count).astype(np.int64)
    offsets = np.frombuffer(tables, "<i8", count, offset=4 * count)
    bounds = np.frombuffer(tables, "<i8", bound_count, offset=12 * count)
    if (lengths < 0).any() or (offsets < 0).any() or (offsets % dtype.itemsize).any():
        raise _damaged(index, "it holds an impossible length or offset")

    expected_size = int((offsets + lengths * dtype.itemsize).max(initial=0))
    if tokens.size != expected_size:
        raise FileError(
            f"{tokens.name} has {tokens.size:,} bytes, and {index.name} describes "
            f"{expected_size:,}. Copy both again, from the same run of the tool that made them.",
            reason="cut-off" if tokens.size < expected_size else "damaged",
            file=tokens.name,
        )
    if not _covers_in_order(bounds, count):  # RWKV's trainers never read this table
        bounds = np.arange(count + 1)
    return Binidx(tokens, dtype, lengths, offsets, bounds)


def _covers_in_order(bounds: NDArray[np.int64], count: int) -> bool:
    if len(bounds) == 0 or bounds[0] != 0 or bounds[-1] != count:
        return False
    return bool((np.diff(bounds) >= 0).all())


def _damaged(index: Source, cause: str) -> FileError:
    message = f"{index.name} is damaged: {cause}. Make it again."
    return FileError(message, reason="damaged", file=index.name)
