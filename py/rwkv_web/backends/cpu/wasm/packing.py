"""Makes the matrices that the kernels read. Merging and quantising run as kernels too."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import row_slices
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.library import Library
from rwkv_web.checkpoint.edits import Blend, Edit
from rwkv_web.formats.dtypes import BF16, F16, F32, DType
from rwkv_web.formats.finite import check_finite
from rwkv_web.models.weights import Recipe

SCRATCH_ROWS = 64 + 2  # BATCH_TOKENS + TILE_ROWS
SPARE_BYTES = 64  # zeros after a matrix, since its rows are read in whole groups
INFINITY_BITS = {F32: 0x7F80_0000, F16: 0x7C00, BF16: 0x7F80}


def scratch_for(columns: int, rows: int = SCRATCH_ROWS) -> Floats:
    """Working space for a product. No block is longer than 256."""
    return np.empty((rows, columns + 256), np.float32)


def blank_rows(rows: int, row_bytes: int) -> Bytes:
    data = np.empty(rows * row_bytes + SPARE_BYTES, np.uint8)
    data[-SPARE_BYTES:] = 0
    return data[:-SPARE_BYTES].reshape(rows, row_bytes)


def copied(raw: Bytes) -> Bytes:
    data = blank_rows(*raw.shape)
    data[:] = raw
    return data


async def pack(library: Library, recipe: Recipe) -> PackedMatrix:
    name, rows, columns = recipe.matrix.name, recipe.matrix.rows, recipe.matrix.columns
    base, edits = recipe.base, recipe.edits
    data = blank_rows(rows, recipe.dtype.row_bytes(columns))
    for start, stop in row_slices(rows, 4 * columns):
        raw = await base.read(start, stop)
        _check_finite(library, raw, base.dtype, name)
        if recipe.verbatim:
            data[start:stop] = raw
            continue
        values = decode(library, PackedMatrix(copied(raw), base.dtype, columns, base.scale))
        for edit in edits:
            await _apply(library, edit, values, start, stop)
        if edits:
            _check_finite(library, values.view(np.uint8), F32, name)
        encode(library, values, recipe.dtype, data[start:stop])
    lift = _lift(library, data) if recipe.dtype == F16 else 1
    return PackedMatrix(data, recipe.dtype, columns, recipe.scale / lift)


def decode(library: Library, matrix: PackedMatrix) -> Floats:
    values = np.empty((len(matrix.data), matrix.columns), np.float32)
    library.call(
        "take", len(values), matrix=matrix, out=values, scratch=scratch_for(matrix.columns, 1)
    )
    return values


def encode(library: Library, values: Floats, dtype: DType, out: Bytes) -> None:
    if dtype == F32:
        out[:] = values.view(np.uint8)
    else:
        library.call(
            f"encode_{dtype.name}", len(values), out=out, values=values, columns=values.shape[1]
        )


def rescale_halves(library: Library, halves: Bytes, factor: float, out: Bytes) -> None:
    table = _every_half_times(factor)
    library.call("translate", halves.size // 2, out=out, indices=halves, table=table)


@cache
def _every_half_times(factor: float) -> NDArray[np.float16]:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16) * np.float16(factor)


def _largest_bits(library: Library, raw: Bytes, dtype: DType) -> int:
    size = dtype.block_bytes
    largest = np.zeros(1, f"<u{size}")
    library.call(f"largest{8 * size}", raw.size // size, out=largest, bits=raw)
    return int(largest[0])


def _check_finite(library: Library, raw: Bytes, dtype: DType, name: str) -> None:
    """NumPy need only look at the scales of blocks, or at floats that are known to be bad."""
    if dtype.block > 1 or _largest_bits(library, raw, dtype) >= INFINITY_BITS[dtype]:
        check_finite(raw, dtype, name)


def _lift(library: Library, halves: Bytes) -> float:
    """Multiply by a power of two, exactly, so that no f16 is subnormal; return the factor.

    A subnormal f16 unpacks to a subnormal f32, which Intel processors multiply very slowly.
    """
    exponent = _largest_bits(library, halves, F16) >> 10
    factor = float(1 << min(10, 30 - exponent))  # 30 is the highest finite exponent
    rescale_halves(library, halves, factor, halves)
    return factor


async def _apply(library: Library, edit: Edit, values: Floats, start: int, stop: int) -> None:
    if isinstance(edit, Blend):
        values *= edit.keep
        values += np.float32(edit.scale) * await edit.tensor.floats(start, stop)
        return
    up, rank = await edit.up.floats(start, stop), edit.down.shape[0]
    down = PackedMatrix(copied((await edit.down.T.floats()).view(np.uint8)), F32, rank, edit.scale)
    ending = {"activation": library.symbol("none"), "add": values, "scratch": scratch_for(rank)}
    library.call("product", len(up), matrix=down, out=values, x=up, **ending)
