"""Element types: how a row of stored bytes becomes a row of floats."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import FileError
from rwkv_web.formats import blocks


@dataclass(frozen=True)
class DType:
    """An element type: `block` values take `block_bytes` bytes. Blocks never cross a row.

    A quantised block holds `scale_count` f16 scales, from its byte `scales_at` on. A scalar type,
    such as F16, has blocks of one value, and those two fields mean nothing for it.
    """

    name: str
    block: int
    block_bytes: int
    # [blocks, block_bytes] -> [blocks, block]. None for counters and masks, which are not decoded.
    decoder: Callable[[Bytes], Floats] | None = field(default=None, compare=False, repr=False)
    scales_at: int = field(default=0, repr=False)
    scale_count: int = field(default=1, repr=False)

    def row_bytes(self, columns: int) -> int:
        """The size of a row, whose last block may be partly padding."""
        return ceil(columns / self.block) * self.block_bytes

    def decode(self, raw: Bytes) -> Floats:
        """[rows, row_bytes] -> [rows, columns and any padding], always a new array."""
        if self.decoder is None:
            raise FileError(f"Tensors of type {self.name} cannot be used as weights.")
        with np.errstate(all="ignore"):  # a damaged scale is reported by whoever checks the values
            values = self.decoder(np.ascontiguousarray(raw).reshape(-1, self.block_bytes))
        blocks_per_row = raw.shape[-1] // self.block_bytes
        return values.reshape(*raw.shape[:-1], blocks_per_row * self.block)


def _decode_bf16(raw: Bytes) -> Floats:
    """A bf16 is the upper half of an f32."""
    bits = raw.view("<u2").astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


F64 = DType("F64", 1, 8, lambda raw: raw.view("<f8").astype(np.float32))
F32 = DType("F32", 1, 4, lambda raw: raw.view("<f4").astype(np.float32))
F16 = DType("F16", 1, 2, lambda raw: raw.view("<f2").astype(np.float32))
BF16 = DType("BF16", 1, 2, _decode_bf16)

Q4_0 = DType("Q4_0", 32, 18, blocks.q4_0)
Q4_1 = DType("Q4_1", 32, 20, blocks.q4_1, scale_count=2)
Q5_0 = DType("Q5_0", 32, 22, blocks.q5_0)
Q5_1 = DType("Q5_1", 32, 24, blocks.q5_1, scale_count=2)
Q8_0 = DType("Q8_0", 32, 34, blocks.q8_0)
IQ4_NL = DType("IQ4_NL", 32, 18, blocks.iq4_nl)
IQ4_XS = DType("IQ4_XS", 256, 136, blocks.iq4_xs)
Q2_K = DType("Q2_K", 256, 84, blocks.q2_k, scales_at=80, scale_count=2)
Q3_K = DType("Q3_K", 256, 110, blocks.q3_k, scales_at=108)
Q4_K = DType("Q4_K", 256, 144, blocks.q4_k, scale_count=2)
Q5_K = DType("Q5_K", 256, 176, blocks.q5_k, scale_count=2)
Q6_K = DType("Q6_K", 256, 210, blocks.q6_k, scales_at=208)

QUANTISED = (Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K)

# The types in which a model's weights stay stored, by name. F64 is only ever decoded.
WEIGHT_TYPES = {dtype.name: dtype for dtype in (F32, F16, BF16, *QUANTISED)}

# The size in bytes of each type that files use for counters and masks, and that is not decoded.
_OTHER_SIZES = {
    "BOOL": 1, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E5M2": 1, "F8_E8M0": 1,
    "U16": 2, "I16": 2, "U32": 4, "I32": 4, "U64": 8, "I64": 8,
}  # fmt: skip

# Every type that is not quantised, by its name in safetensors.
SCALAR_TYPES = {dtype.name: dtype for dtype in (F64, F32, F16, BF16)}
SCALAR_TYPES |= {name: DType(name, 1, size) for name, size in _OTHER_SIZES.items()}
