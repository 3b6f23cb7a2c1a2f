"""Makes the matrices that the kernels read. Merging and quantising run as kernels too."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import row_slices
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.wasm.heap import HeapArray
from rwkv_web.backends.cpu.wasm.host import MAX_THREADS
from rwkv_web.backends.cpu.wasm.library import Library
from rwkv_web.checkpoint.edits import Blend, Edit
from rwkv_web.formats.dtypes import BF16, F16, F32, DType
from rwkv_web.formats.finite import check_finite
from rwkv_web.models.weights import MatrixSlice, ReadSlice, Recipe

INFINITY_BITS = {F32: 0x7F80_0000, F16: 0x7C00, BF16: 0x7F80}
F16_FRACTION_BITS = 10
F16_MAX_EXPONENT = 30  # of a finite number, with its bias


def scratch_for(library: Library, columns: int) -> HeapArray:
    """Working space for a product: a row for each token, and a band of rows for each thread."""
    rows = library.symbol("batch_tokens") + MAX_THREADS * library.symbol("band_rows")
    return library.heap.empty((rows, columns + library.symbol("longest_block")))


def empty_rows(library: Library, rows: int, row_bytes: int) -> HeapArray:
    """Room for a matrix. Zeros follow it, because the kernels read rows in whole groups."""
    spare = library.symbol("spare_bytes") // row_bytes + 1
    data = library.heap.empty((rows + spare, row_bytes), np.uint8)
    data[rows:] = 0
    return data[:rows]


def hold_rows(library: Library, raw: Bytes) -> HeapArray:
    """A copy of packed rows, [rows, row_bytes], that the kernels can read."""
    data = empty_rows(library, *raw.shape)
    data[:] = raw
    return data


def slices_of(recipe: Recipe) -> list[MatrixSlice]:
    """The slices that `pack` reads, in order. Those that it merges must fit as f32."""
    rows, columns = recipe.matrix.rows, recipe.matrix.columns
    row_bytes = (recipe.dtype if recipe.verbatim else F32).row_bytes(columns)
    return [MatrixSlice(recipe, start, stop) for start, stop in row_slices(rows, row_bytes)]


async def pack(library: Library, recipe: Recipe, read: ReadSlice) -> PackedMatrix:
    """Read a matrix into the kernels' memory a slice at a time, merging and quantising it."""
    name, rows, columns = recipe.matrix.name, recipe.matrix.rows, recipe.matrix.columns
    base, edits = recipe.base, recipe.edits
    data = empty_rows(library, rows, recipe.dtype.row_bytes(columns))
    for matrix_slice in slices_of(recipe):
        start, stop = matrix_slice.start, matrix_slice.stop
        raw = await read(matrix_slice)
        held = data[start:stop] if recipe.verbatim else empty_rows(library, *raw.shape)
        held[:] = raw
        # A kernel scans plain floats. NumPy checks blocks' scales, and raises the error.
        if base.dtype.block > 1 or not _is_finite(library, held, base.dtype):
            check_finite(raw, base.dtype, name)
        part = PackedMatrix(held, base.dtype, columns, base.scale)
        interleave(library, part)
        if recipe.verbatim:
            continue
        values = decode(library, part)
        for edit in edits:
            await _apply_edit(library, edit, values, start, stop)
        if edits and not _is_finite(library, values, F32):
            check_finite(values.copy().view(np.uint8), F32, name)
        encode(library, values, recipe.dtype, data[start:stop])
    factor = _avoid_subnormals(library, data) if recipe.dtype == F16 else 1
    return PackedMatrix(data, recipe.dtype, columns, recipe.scale / factor)


def interleave(library: Library, matrix: PackedMatrix) -> None:
    """Put rows as a file has them in the order that the kernels read. Only K-quants change."""
    library.call("interleave", len(matrix.data), matrix=matrix)


def rows_as_in_file(library: Library, matrix: PackedMatrix, start: int, stop: int) -> Bytes:
    """A copy of some held rows, with `interleave` undone."""
    rows = hold_rows(library, matrix.data[start:stop].copy())
    library.call("deinterleave", len(rows), matrix=replace(matrix, data=rows))
    return rows.copy()


def decode(library: Library, matrix: PackedMatrix) -> HeapArray:
    """The matrix as f32, [rows, columns]."""
    values = library.heap.empty((len(matrix.data), matrix.columns))
    scratch = scratch_for(library, matrix.columns)
    library.call("take", len(values), matrix=matrix, out=values, scratch=scratch)
    return values


def encode(library: Library, values: HeapArray, dtype: DType, out: HeapArray) -> None:
    if dtype == F32:
        out[:] = values.copy().view(np.uint8)
    else:
        library.call(
            f"encode_{dtype.name}", len(values), out=out, values=values, columns=values.shape[1]
        )


def rescale_halves(library: Library, halves: HeapArray, factor: float, out: HeapArray) -> None:
    """out = halves × factor, in f16, through a table of all 65,536 results."""
    table = library.heap.hold(_every_half_times(factor))
    library.call("translate", halves.nbytes // 2, out=out, indices=halves, table=table)


@cache
def _every_half_times(factor: float) -> NDArray[np.float16]:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16) * np.float16(factor)


def _largest_bits(library: Library, floats: HeapArray, dtype: DType) -> int:
    """The bits of the largest magnitude among the floats. NaN counts as the largest."""
    size = dtype.block_bytes
    largest = library.heap.empty((), f"<u{size}")
    library.call(f"largest{8 * size}", floats.nbytes // size, out=largest, bits=floats)
    return int(largest.copy())


def _is_finite(library: Library, floats: HeapArray, dtype: DType) -> bool:
    return _largest_bits(library, floats, dtype) < INFINITY_BITS[dtype]


def _avoid_subnormals(library: Library, halves: HeapArray) -> float:
    """Multiply by a power of two, exactly, so that no f16 is subnormal; return the factor.

    A subnormal f16 unpacks to a subnormal f32, which Intel processors multiply very slowly.
    """
    exponent = _largest_bits(library, halves, F16) >> F16_FRACTION_BITS
    factor = float(1 << min(F16_FRACTION_BITS, F16_MAX_EXPONENT - exponent))
    rescale_halves(library, halves, factor, halves)
    return factor


async def _apply_edit(
    library: Library, edit: Edit, values: HeapArray, start: int, stop: int
) -> None:
    if isinstance(edit, Blend):
        other = np.float32(edit.scale) * await edit.tensor.floats(start, stop)
        values[:] = values.copy() * edit.keep + other
        return
    # values += up · down, as a product whose tokens are the rows of `up`.
    rank = edit.down.shape[0]
    up = library.heap.hold(await edit.up.floats(start, stop))
    rows = hold_rows(library, (await edit.down.T.floats()).view(np.uint8))
    down = PackedMatrix(rows, F32, rank, edit.scale)
    library.call(
        "product",
        len(up),
        matrix=down,
        x=up,
        activation=library.symbol("none"),
        add=values,
        out=values,
        scratch=scratch_for(library, rank),
    )
