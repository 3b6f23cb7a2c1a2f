"""The check for infinities and NaNs, against decoding the same bytes."""

import numpy as np
import pytest

from rwkv_web.formats.dtypes import BF16, F16, F32, QUANTISED
from rwkv_web.formats.finite import is_finite

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("columns", [8, 7])
def test_every_sign_and_exponent_is_judged_as_its_float_is_wherever_it_lies(dtype, columns):
    size = dtype.block_bytes
    for top_bits in range(1 << 9):
        bits = np.ones((3, columns), f"<u{size}")
        bits.flat[top_bits % bits.size] = top_bits << (8 * size - 9)
        raw = bits.view(np.uint8)
        assert is_finite(raw, dtype) == np.isfinite(dtype.decode(raw)).all()


@pytest.mark.parametrize("dtype", QUANTISED, ids=lambda dtype: dtype.name)
def test_a_block_is_refused_only_for_the_bytes_that_are_its_scales(dtype):
    for at in range(0, dtype.block_bytes, 2):
        raw = np.ones((2, 2 * dtype.block_bytes), np.uint8)
        raw[1, dtype.block_bytes + at + 1] = 0xFC  # as the top of an f16: not finite
        assert is_finite(raw, dtype) == np.isfinite(dtype.decode(raw)).all()
