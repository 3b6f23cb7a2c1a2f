"""The element types, against the gguf package."""

import gguf
import numpy as np
import pytest

from rwkv_web.formats.dtypes import WEIGHT_TYPES
from rwkv_web.formats.readers.gguf import TENSOR_TYPES


@pytest.mark.parametrize("dtype", WEIGHT_TYPES.values(), ids=WEIGHT_TYPES)
def test_any_bytes_decode_as_in_the_gguf_package(dtype):
    raw = np.random.default_rng(0).integers(0, 256, (37, dtype.row_bytes(768)), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(raw, gguf.GGMLQuantizationType[dtype.name])
    values = dtype.decode(raw)
    assert (values.shape, values.dtype) == ((37, 768), np.float32)
    np.testing.assert_array_equal(values, expected)
    assert not np.shares_memory(values, raw)
    assert dtype.decode(raw[:0]).shape == (0, 768)


def test_type_numbers_and_sizes_are_those_of_the_gguf_package():
    for number, dtype in TENSOR_TYPES.items():
        theirs = gguf.GGMLQuantizationType(number)
        assert dtype.name == theirs.name
        assert (dtype.block, dtype.block_bytes) == gguf.GGML_QUANT_SIZES[theirs]
