"""Element types: how a row of stored bytes becomes a row of floats."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import FileError
from rwkv_web.formats import blocks


@dataclass(frozen=True)
class DType:
    """`block` values take `block_bytes` bytes. Blocks never cross a row."""

    name: str
    block: int
    block_bytes: int
    # [blocks, block_bytes] -> [blocks, block]. None for types that weights never have.
    decoder: Callable[[Bytes], Floats] | None = field(default=None, compare=False, repr=False)

    def row_bytes(self, cols: int) -> int:
        return -(-cols // self.block) * self.block_bytes

    def decode(self, raw: Bytes) -> Floats:
        """[rows, row_bytes] -> [rows, cols], always a new array."""
        if self.decoder is None:
            raise FileError(f"Tensors of type {self.name} cannot be used as weights.")
        with np.errstate(all="ignore"):  # a damaged scale is reported by whoever checks the values
            values = self.decoder(np.ascontiguousarray(raw).reshape(-1, self.block_bytes))
        return values.reshape(*raw.shape[:-1], raw.shape[-1] // self.block_bytes * self.block)


def _bf16(raw: Bytes) -> Floats:
    bits = raw.view("<u2").astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


F64 = DType("F64", 1, 8, lambda raw: raw.view("<f8").astype(np.float32))
F32 = DType("F32", 1, 4, lambda raw: raw.view("<f4").astype(np.float32))
F16 = DType("F16", 1, 2, lambda raw: raw.view("<f2").astype(np.float32))
BF16 = DType("BF16", 1, 2, _bf16)

Q4_0 = DType("Q4_0", 32, 18, blocks.q4_0)
Q4_1 = DType("Q4_1", 32, 20, blocks.q4_1)
Q5_0 = DType("Q5_0", 32, 22, blocks.q5_0)
Q5_1 = DType("Q5_1", 32, 24, blocks.q5_1)
Q8_0 = DType("Q8_0", 32, 34, blocks.q8_0)
IQ4_NL = DType("IQ4_NL", 32, 18, blocks.iq4_nl)
IQ4_XS = DType("IQ4_XS", 256, 136, blocks.iq4_xs)
Q2_K = DType("Q2_K", 256, 84, blocks.q2_k)
Q3_K = DType("Q3_K", 256, 110, blocks.q3_k)
Q4_K = DType("Q4_K", 256, 144, blocks.q4_k)
Q5_K = DType("Q5_K", 256, 176, blocks.q5_k)
Q6_K = DType("Q6_K", 256, 210, blocks.q6_k)

QUANTISED = (Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K)

# The types that weights may have.
BY_NAME = {dtype.name: dtype for dtype in (F32, F16, BF16, *QUANTISED)}

# Every unblocked type, under safetensors' names. Files hold counters and masks beside weights.
PLAIN = {dtype.name: dtype for dtype in (F64, F32, F16, BF16)} | {
    name: DType(name, 1, size)
    for size, names in {
        1: ("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"),
        2: ("U16", "I16"),
        4: ("U32", "I32"),
        8: ("U64", "I64"),
    }.items()
    for name in names
}
