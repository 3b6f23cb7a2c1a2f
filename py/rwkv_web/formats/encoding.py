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
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor

READ_VALUES = 1 << 20
WORK_VALUES = 1 << 16  # few enough for the temporaries to stay in the processor's cache


def encoded(tensor: Tensor, dtype: DType, name: str) -> Tensor:
    """`tensor` as `dtype`. Reading it fails if a value is not finite, or would not stay so."""
    if not tensor.size:
        return replace(tensor, dtype=dtype, scale=1)
    columns = tensor.shape[-1] if tensor.ndim > 1 else 1
    rows = tensor.reshape(-1, columns)
    step = max(1, READ_VALUES // columns)

    async def fetch(first: int, last: int) -> Bytes:
        start, stop = first // columns, -(-last // columns)
        chunks = [
            await _rows(rows[at : min(at + step, stop)], dtype, name)
            for at in range(start, stop, step)
        ]
        data = (chunks[0] if len(chunks) == 1 else np.concatenate(chunks)).reshape(-1)
        skipped = dtype.row_bytes(first - start * columns)
        return data[skipped : skipped + dtype.row_bytes(last - first)]

    return Tensor(tensor.shape, dtype, fetch)


async def _rows(rows: Tensor, dtype: DType, name: str) -> Bytes:
    if rows.scale == 1 and rows.dtype == dtype:
        data = await rows.read()
        check_finite(data, dtype, name)
        return data
    with np.errstate(all="ignore"):
        if rows.scale == 1 and (rows.dtype, dtype) == (BF16, F16):
            data = _in_chunks(_bf16_as_f16().take, (await rows.read()).view("<u2"))
        else:
            values = await rows.floats()
            check_finite(values.view(np.uint8), F32, name)
            data = _in_chunks(_ENCODERS[dtype], values)
    try:
        check_finite(data, dtype, name)
    except FileError:
        values = await rows.floats()
        check_finite(values.view(np.uint8), F32, name)
        raise FileError(
            f"The tensor {name} holds the value {values.flat[np.abs(values).argmax()]:.6g}, which "
            f"would overflow {dtype.name.lower()}. Choose a format and a type that can hold it, "
            "such as safetensors with f32."
        ) from None
    return data


def _in_chunks(encoder: Callable[[Any], NDArray[Any]], rows: NDArray[Any]) -> Bytes:
    step = max(1, WORK_VALUES // prod(rows.shape[1:]))
    chunks = [encoder(rows[at : at + step]) for at in range(0, len(rows), step)]
    return np.concatenate(chunks).view(np.uint8).reshape(len(rows), -1)


@cache
def _bf16_as_f16() -> NDArray[np.float16]:
    """A table of all 65,536 values is several times faster than NumPy's cast."""
    return (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).astype("<f2")


def _bf16(values: Floats) -> NDArray[np.uint16]:
    """To the nearest, and ties to even."""
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2")


def _q8_0(values: Floats) -> Bytes:
    blocks = values.reshape(-1, Q8_0.block)
    step = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
    scaled = blocks * _inverse(step)
    whole = np.trunc(scaled)
    nearest = whole + np.trunc(2 * (scaled - whole))  # halves go away from zero
    return _blocks(step, nearest.astype(np.int8).view(np.uint8))


def _q4_0(values: Floats) -> Bytes:
    blocks = values.reshape(-1, Q4_0.block)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    step = largest / np.float32(-8)
    levels = np.minimum((blocks * _inverse(step) + np.float32(8.5)).astype(np.uint8), 15)
    return _blocks(step, levels[:, :16] | levels[:, 16:] << 4)


def _inverse(step: Floats) -> Floats:
    inverse = np.float32(1) / step
    return np.where(np.isfinite(inverse), inverse, np.float32(0))


def _blocks(step: Floats, levels: Bytes) -> Bytes:
    return np.concatenate([step.astype("<f2").view(np.uint8), levels], axis=1)


_ENCODERS: dict[DType, Callable[[Any], NDArray[Any]]] = {
    F32: lambda values: values,
    F16: lambda values: values.astype("<f2"),
    BF16: _bf16,
    Q8_0: _q8_0,
    Q4_0: _q4_0,
}
