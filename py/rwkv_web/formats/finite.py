"""A check for infinities and NaNs in stored weights, made on their bits without decoding them."""

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import BF16, F16, F32, DType

# A float is infinite or NaN when all bits of its exponent are set.
_EXPONENT_BITS = {F32: 0x7F80_0000, F16: 0x7C00, BF16: 0x7F80}
_WORD_BYTES = 8


def check_finite(raw: Bytes, dtype: DType, name: str) -> None:
    """Refuses the tensor `name` if `raw`, [rows, row_bytes], holds a value that is not finite."""
    if not is_finite(raw, dtype):
        raise FileError(
            f"The tensor {name} holds values that are not finite (NaN or infinity). The file is "
            "damaged, or comes from training that diverged: try an earlier checkpoint."
        )


def is_finite(raw: Bytes, dtype: DType) -> bool:
    """Whether all values in `raw`, [rows, row_bytes], are finite. In blocks the scales decide."""
    if dtype.block > 1:
        return _has_finite_scales(raw, dtype)
    return _are_finite(_suspect_rows(raw, dtype), dtype)


def _has_finite_scales(raw: Bytes, dtype: DType) -> bool:
    """One scale of every block at a time, since NumPy is slow along an axis of length two."""
    blocks = raw.reshape(-1, dtype.block_bytes)
    size = F16.block_bytes
    starts = range(dtype.scales_at, dtype.scales_at + dtype.scale_count * size, size)
    return all(_are_finite(blocks[:, start : start + size], F16) for start in starts)


def _suspect_rows(raw: Bytes, dtype: DType) -> Bytes:
    """The rows in which a value may be 2 or more in size, which few rows of weights are.

    NumPy has no SIMD in a browser, and this takes eight bytes at a time. The exponent's top bit is
    clear in every smaller value, and so it is clear in the OR of a whole row of them.
    """
    if raw.shape[-1] % _WORD_BYTES or not raw.flags.c_contiguous:
        return raw
    size = dtype.block_bytes
    combined = np.bitwise_or.reduce(raw.view("<u8"), axis=-1, keepdims=True).view(f"<u{size}")
    top_exponent_bit = 1 << (8 * size - 2)
    is_suspect = (combined & top_exponent_bit).any(axis=-1)
    return raw if is_suspect.all() else raw[is_suspect]


def _are_finite(raw: Bytes, dtype: DType) -> bool:
    if raw.size == 0:
        return True
    size = dtype.block_bytes
    exponent = _EXPONENT_BITS[dtype]
    sign = 1 << (8 * size - 1)
    # Read as integers, the values that are not finite are the largest. A signed maximum finds the
    # positive ones and an unsigned one the negative, with no temporary array.
    largest_positive = raw.view(f"<i{size}").max()
    largest_negative = raw.view(f"<u{size}").max()
    return bool(largest_positive < exponent and largest_negative < sign | exponent)
