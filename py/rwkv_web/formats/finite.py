"""Find infinities and NaNs in stored weights, on their bits and without decoding them."""

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import DType

_EXPONENTS = {"F32": 0x7F80_0000, "F16": 0x7C00, "BF16": 0x7F80}

# Where a block keeps its f16 scales, counted in pairs of bytes. Most have one, at the start.
_SCALES = {
    "Q4_1": slice(0, 2), "Q5_1": slice(0, 2), "Q4_K": slice(0, 2), "Q5_K": slice(0, 2),
    "INT8": slice(0, 2), "Q2_K": slice(40, 42), "Q3_K": slice(54, 55), "Q6_K": slice(104, 105),
}  # fmt: skip


def check_finite(raw: Bytes, dtype: DType, name: str) -> None:
    """`raw` is [rows, row_bytes] of the tensor `name`."""
    size = 4 if dtype.name == "F32" else 2
    bits = raw.view(f"<u{size}")
    if dtype.block > 1:
        bits = bits.reshape(-1, dtype.block_bytes // 2)[:, _SCALES.get(dtype.name, slice(0, 1))]
    exponent = _EXPONENTS.get(dtype.name, _EXPONENTS["F16"])
    sign = 1 << (8 * size - 1)
    # Two reductions and no temporary: as integers, the values that are not finite are the largest.
    if bits.view(f"<i{size}").max() >= exponent or bits.max() >= sign | exponent:
        raise FileError(
            f"The tensor {name} holds values that are not finite (NaN or infinity). The file is "
            "damaged, or comes from training that diverged: try an earlier checkpoint."
        )
