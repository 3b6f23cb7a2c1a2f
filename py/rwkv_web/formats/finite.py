"""A check for infinities and NaNs in stored weights, made on their bits without decoding them."""

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import BF16, F16, F32, DType

# A float is infinite or NaN when all bits of its exponent are set.
_EXPONENT_BITS = {F32: 0x7F80_0000, F16: 0x7C00, BF16: 0x7F80}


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
        end = dtype.scales_at + dtype.scale_count * F16.block_bytes
        scales = raw.reshape(-1, dtype.block_bytes)[:, dtype.scales_at : end]
        return is_finite(scales, F16)
    size = dtype.block_bytes
    exponent = _EXPONENT_BITS[dtype]
    sign = 1 << (8 * size - 1)
    # Read as integers, the values that are not finite are the largest. A signed maximum finds the
    # positive ones and an unsigned one the negative, with no temporary array.
    largest_positive = raw.view(f"<i{size}").max()
    largest_negative = raw.view(f"<u{size}").max()
    return bool(largest_positive < exponent and largest_negative < sign | exponent)
