"""Rounds a tensor to the type in which a file will hold it, a few rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import BF16, F16, F32, Q4_0, Q8_0, DType
from rwkv_web.formats.finite import check_finite, is_finite
from rwkv_web.formats.tensor import Tensor, rows_covering

READ_VALUES = 1 << 20  # how many are read at once
WORK_VALUES = 1 << 16  # few enough for the temporaries to stay in the processor's cache

Encoder = Callable[[Any], NDArray[Any]]  # rows of values -> their stored form


def encoded(tensor: Tensor, dtype: DType, name: str) -> Tensor:
    """`tensor` as `dtype`. Reading it fails if a value is not finite, or would not stay so."""
    if not tensor.size:
        return replace(tensor, dtype=dtype, scale=1)
    columns = tensor.shape[-1] if tensor.ndim > 1 else 1
    rows = tensor.reshape(-1, columns)
    step = max(1, READ_VALUES // columns)

    async def fetch(first: int, last: int) -> Bytes:
        start, stop = rows_covering(first, last, columns)
        chunks = [
            await _encode_rows(rows[at : min(at + step, stop)], dtype, name)
            for at in range(start, stop, step)
        ]
        data = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        skipped = dtype.row_bytes(first - start * columns)
        return data.reshape(-1)[skipped : skipped + dtype.row_bytes(last - first)]

    return Tensor(tensor.shape, dtype, fetch)


async def _encode_rows(rows: Tensor, dtype: DType, name: str) -> Bytes:
    if rows.scale == 1 and rows.dtype == dtype:
        data = await rows.read()
        check_finite(data, dtype, name)
        return data
    with np.errstate(all="ignore"):
        if rows.scale == 1 and rows.dtype == BF16 and dtype == F16:
            data = _in_chunks(_bf16_to_f16_table().take, (await rows.read()).view("<u2"))
        else:
            data = _in_chunks(_ENCODERS[dtype], await _finite_floats(rows, name))
    if not is_finite(data, dtype):
        values = await _finite_floats(rows, name)
        largest = values.flat[np.abs(values).argmax()]
        raise FileError(
            f"The tensor {name} holds the value {largest:.6g}, which would overflow "
            f"{dtype.name.lower()}. Choose a format and a type that can hold it, such as "
            "safetensors with f32."
        )
    return data


async def _finite_floats(rows: Tensor, name: str) -> Floats:
    values = await rows.floats()
    check_finite(values.view(np.uint8), F32, name)
    return values


def _in_chunks(encoder: Encoder, rows: NDArray[Any]) -> Bytes:
    """Runs `encoder` on a few rows at a time: [rows, columns] -> [rows, row_bytes]."""
    step = max(1, WORK_VALUES // prod(rows.shape[1:]))
    chunks = [encoder(rows[at : at + step]) for at in range(0, len(rows), step)]
    return np.concatenate(chunks).view(np.uint8).reshape(len(rows), -1)


@cache
def _bf16_to_f16_table() -> NDArray[np.float16]:
    """The f16 for each of the 65,536 bf16 values. A look-up is several times faster than a cast."""
    return (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype("<f2")


def _encode_bf16(values: Floats) -> NDArray[np.uint16]:
    """Rounds to the nearest bf16, and ties to even."""
    bits = values.view(np.uint32)
    is_odd = (bits >> 16) & 1
    return ((bits + 0x7FFF + is_odd) >> 16).astype("<u2")


def _encode_q8_0(values: Floats) -> Bytes:
    """Quantise to Q8_0 as ggml does: a block's largest magnitude becomes ±127."""
    blocks = values.reshape(-1, Q8_0.block)
    scale = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
    scaled = blocks * _inverse_or_zero(scale)
    whole = np.trunc(scaled)
    nearest = whole + np.trunc(2 * (scaled - whole))  # halves go away from zero
    return _pack_blocks(scale, nearest.astype(np.int8).view(np.uint8))


def _encode_q4_0(values: Floats) -> Bytes:
    """Quantise to Q4_0 as ggml does: a block's most extreme value becomes −8, stored as 0."""
    blocks = values.reshape(-1, Q4_0.block)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    scale = largest / np.float32(-8)
    nearest = (blocks * _inverse_or_zero(scale) + np.float32(8.5)).astype(np.uint8)
    nibbles = np.minimum(nearest, 15)
    return _pack_blocks(scale, nibbles[:, :16] | nibbles[:, 16:] << 4)


def _inverse_or_zero(scale: Floats) -> Floats:
    inverse = np.float32(1) / scale
    return np.where(np.isfinite(inverse), inverse, np.float32(0))


def _pack_blocks(scale: Floats, codes: Bytes) -> Bytes:
    """Each block as its f16 scale and then its codes."""
    return np.concatenate([scale.astype("<f2").view(np.uint8), codes], axis=1)


_ENCODERS: dict[DType, Encoder] = {
    F32: lambda values: values,
    F16: lambda values: values.astype("<f2"),
    BF16: _encode_bf16,
    Q8_0: _encode_q8_0,
    Q4_0: _encode_q4_0,
}
