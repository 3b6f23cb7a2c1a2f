"""The types that weights can be quantised to at load: web-rwkv's Int8, NF4 and SF4.

A block never crosses a row. A row's last block may be partly padding, which affects no scale.
"""

from functools import partial

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.formats.dtypes import F16, F32, DType

F16_MAX = 65504

# Quantiles of the normal distribution, and of Student's t with five degrees of freedom.
LEVELS = {
    "NF4": np.array([
        -1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
        0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1,
    ], np.float32),
    "SF4": np.array([
        -1, -0.62778055, -0.45473599, -0.33433074, -0.23743438, -0.15289871, -0.07498246, 0,
        0.06551307, 0.13296473, 0.20466102, 0.28383470, 0.37580484, 0.49107557, 0.65678115, 1,
    ], np.float32),
}  # fmt: skip


def _decode_int8(blocks: Bytes) -> Floats:
    low, high = np.split(blocks[:, :4].copy().view("<f2").astype(np.float32), 2, axis=1)
    values: Floats = low + (high - low) / np.float32(255) * blocks[:, 4:].astype(np.float32)
    return values


def _decode_levels(levels: Floats, blocks: Bytes) -> Floats:
    magnitude = blocks[:, :2].copy().view("<f2").astype(np.float32)
    nibbles = np.stack([blocks[:, 2:] & 15, blocks[:, 2:] >> 4], axis=2)
    return magnitude * levels[nibbles.reshape(len(blocks), -1)]


# A block is its lowest and highest value as f16, then a byte for each value.
INT8 = DType("INT8", 128, 132, _decode_int8, scale_count=2)
# A block is its largest magnitude as f16, then four bits for each value: the index of a level.
NF4 = DType("NF4", 64, 34, partial(_decode_levels, LEVELS["NF4"]))
SF4 = DType("SF4", 64, 34, partial(_decode_levels, LEVELS["SF4"]))
QUANTS = {"int8": INT8, "nf4": NF4, "sf4": SF4}


def encode(values: Floats, dtype: DType) -> Bytes:
    """[rows, columns] -> [rows, row_bytes], as F32, F16 or one of the types above."""
    if dtype == F32:
        return np.ascontiguousarray(values, "<f4").view(np.uint8)
    if dtype == F16:
        return _clamped_f16(values).view(np.uint8)
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % dtype.block)], "edge")
    blocks = padded.reshape(-1, dtype.block)
    packed = _encode_int8(blocks) if dtype == INT8 else _encode_levels(LEVELS[dtype.name], blocks)
    return packed.reshape(len(values), -1)


def _clamped_f16(values: Floats) -> np.typing.NDArray[np.float16]:
    return np.ascontiguousarray(np.clip(values, -F16_MAX, F16_MAX), "<f2")


def _encode_int8(blocks: Floats) -> Bytes:
    ends = _clamped_f16(np.stack([blocks.min(axis=1), blocks.max(axis=1)], axis=1))
    low, high = np.split(ends.astype(np.float32), 2, axis=1)
    steps = np.float32(255) / np.where(high == low, np.float32(1), high - low)
    nearest = np.clip(np.rint((blocks - low) * steps), 0, 255).astype(np.uint8)
    return np.concatenate([ends.view(np.uint8), nearest], axis=1)


def _encode_levels(levels: Floats, blocks: Floats) -> Bytes:
    magnitude = _clamped_f16(np.abs(blocks).max(axis=1, keepdims=True))
    scaled = blocks / np.where(magnitude == 0, np.float32(1), magnitude.astype(np.float32))
    midpoints = (levels[:-1] + levels[1:]) / 2
    nearest = np.searchsorted(midpoints, scaled).astype(np.uint8)
    nibbles = nearest[:, ::2] | nearest[:, 1::2] << 4
    return np.concatenate([magnitude.view(np.uint8), nibbles], axis=1)
