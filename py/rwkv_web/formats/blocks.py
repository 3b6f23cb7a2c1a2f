"""Decoders for ggml's quantised blocks. Each maps [blocks, bytes] to [blocks, values].

Each docstring lists a block's fields in order. As in ggml, d is the block's f16 scale, m its f16
offset, and dmin the f16 scale of its groups' minima. A nibble is four bits.
"""

import numpy as np

from rwkv_web.arrays import Bytes, Floats

IQ4_NL_VALUES = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32
)


def _half(raw: Bytes, at: int) -> Floats:
    """The f16 at byte `at` of each block: [blocks, 1]."""
    return raw[:, at : at + 2].view("<f2").astype(np.float32)


def _unpack(raw: Bytes, bits: int, run: int) -> Bytes:
    """Splits bytes into fields of `bits` bits: [blocks, bytes] -> [blocks, fields].

    Each `run` bytes give the lowest field of all of them, then the next field, and so on.
    """
    count, size = raw.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = raw.reshape(count, size // run, 1, run) >> shifts
    fields &= (1 << bits) - 1
    return fields.reshape(count, size * 8 // bits)


def _per_group(values: Bytes | Floats, scale: Floats, minimum: Floats | None = None) -> Floats:
    """`scale * values - minimum`, with one scale and minimum for each equal group of values."""
    count, groups = scale.shape
    grouped: Floats = values.reshape(count, groups, 256 // groups) * scale[:, :, None]
    if minimum is not None:
        grouped -= minimum[:, :, None]
    return grouped.reshape(count, 256)


def _centred(values: Bytes, zero: int) -> Floats:
    """Signed values, from unsigned ones in which `zero` stands for 0."""
    return values.astype(np.float32) - np.float32(zero)


def _joined(low: Bytes, high: Bytes, bits: int) -> Bytes:
    """Values whose lowest `bits` bits are stored apart from the rest."""
    high <<= bits
    high |= low
    return high


def _five_bits(raw: Bytes) -> Bytes:
    """4 bytes of top bits, then 16 of nibbles."""
    return _joined(_unpack(raw[:, 4:], 4, 16), _unpack(raw[:, :4], 1, 1), 4)


def q4_0(raw: Bytes) -> Floats:
    """d, then 16 bytes of nibbles."""
    return _half(raw, 0) * _centred(_unpack(raw[:, 2:], 4, 16), 8)


def q4_1(raw: Bytes) -> Floats:
    """d, m, then 16 bytes of nibbles."""
    return _half(raw, 0) * _unpack(raw[:, 4:], 4, 16) + _half(raw, 2)


def q5_0(raw: Bytes) -> Floats:
    """d, then 5-bit values."""
    return _half(raw, 0) * _centred(_five_bits(raw[:, 2:]), 16)


def q5_1(raw: Bytes) -> Floats:
    """d, m, then 5-bit values."""
    return _half(raw, 0) * _five_bits(raw[:, 4:]) + _half(raw, 2)


def q8_0(raw: Bytes) -> Floats:
    """d, then 32 signed bytes."""
    return _half(raw, 0) * raw[:, 2:].view(np.int8)


def iq4_nl(raw: Bytes) -> Floats:
    """d, then 16 bytes of nibbles, each an index into a table of levels."""
    return _half(raw, 0) * IQ4_NL_VALUES[_unpack(raw[:, 2:], 4, 16)]


def iq4_xs(raw: Bytes) -> Floats:
    """d, the top 2 and the low 4 bits of eight scales, then 16 bytes of nibbles for each scale."""
    scales = _joined(_unpack(raw[:, 4:8], 4, 1), _unpack(raw[:, 2:4], 2, 1), 4)
    levels = IQ4_NL_VALUES[_unpack(raw[:, 8:], 4, 16)]
    return _per_group(levels, _half(raw, 0) * _centred(scales, 32))


def q2_k(raw: Bytes) -> Floats:
    """16 bytes of 4-bit scales and minima, 64 of 2-bit values, d, dmin."""
    scale = _half(raw, 80) * (raw[:, :16] & 15)
    minimum = _half(raw, 82) * (raw[:, :16] >> 4)
    return _per_group(_unpack(raw[:, 16:80], 2, 32), scale, minimum)


def q3_k(raw: Bytes) -> Floats:
    """32 bytes of top bits, 64 of 2-bit values, 12 of 6-bit scales, d."""
    values = _joined(_unpack(raw[:, 32:96], 2, 32), _unpack(raw[:, :32], 1, 32), 2)
    scales = _joined(_unpack(raw[:, 96:104], 4, 8), _unpack(raw[:, 104:108], 2, 4), 4)
    scale = _half(raw, 108) * _centred(scales, 32)
    return _per_group(_centred(values, 4), scale)


def _scales_and_minima(raw: Bytes) -> tuple[Floats, Floats]:
    """The first 16 bytes of Q4_K and Q5_K: d, dmin, then eight 6-bit scales and minima."""
    # The first four of each fill the low 6 bits of a byte. The last four have their low 4 bits in
    # `rest`, and their top 2 bits in what the first four leave free.
    scales, minima, rest = raw[:, 4:8], raw[:, 8:12], raw[:, 12:16]
    scales = np.hstack([scales & 63, (rest & 15) | (scales >> 6 << 4)])
    minima = np.hstack([minima & 63, (rest >> 4) | (minima >> 6 << 4)])
    return _half(raw, 0) * scales, _half(raw, 2) * minima


def q4_k(raw: Bytes) -> Floats:
    """Scales, then 128 bytes of nibbles."""
    return _per_group(_unpack(raw[:, 16:], 4, 32), *_scales_and_minima(raw))


def q5_k(raw: Bytes) -> Floats:
    """Scales, 32 bytes of top bits, 128 of nibbles."""
    values = _joined(_unpack(raw[:, 48:], 4, 32), _unpack(raw[:, 16:48], 1, 32), 4)
    return _per_group(values, *_scales_and_minima(raw))


def q6_k(raw: Bytes) -> Floats:
    """128 bytes of nibbles, 64 of top 2-bit fields, 16 signed scales, d."""
    values = _joined(_unpack(raw[:, :128], 4, 64), _unpack(raw[:, 128:192], 2, 32), 4)
    return _per_group(_centred(values, 32), _half(raw, 208) * raw[:, 192:208].view(np.int8))
