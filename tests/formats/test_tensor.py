"""Lazy tensors and their views."""

import asyncio
from unittest.mock import patch

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwkv_web.formats import tensor as tensor_module
from rwkv_web.formats.dtypes import F16, F32, Q8_0, SCALAR_TYPES
from rwkv_web.formats.tensor import Tensor, concatenate
from rwkv_web.sources import MemorySource


class Counting(MemorySource):
    def __init__(self, data):
        super().__init__(data)
        self.reads = []

    async def _read(self, offset, size):
        self.reads.append(size)
        return await super()._read(offset, size)


def quantised(*shape):
    values = np.random.default_rng(1).standard_normal(shape, np.float32)
    raw = gguf.quants.quantize(values, gguf.GGMLQuantizationType.Q8_0)
    tensor = Tensor.stored(MemorySource(b"pad" + raw.tobytes()), 3, shape, Q8_0)
    return tensor, raw, gguf.quants.dequantize(raw, gguf.GGMLQuantizationType.Q8_0)


def one_step(draw, tensor, array):
    rows = len(array)
    start = draw(st.integers(0, rows - 1))
    stop = draw(st.integers(start + 1, rows))
    axes = draw(st.permutations(range(array.ndim)))
    steps = [
        lambda: (tensor.permute(*axes), array.transpose(axes)),
        lambda: (tensor[start:stop], array[start:stop]),
        lambda: (tensor.reshape(-1), array.reshape(-1)),
        lambda: (tensor.reshape(-1, array.shape[-1]), array.reshape(-1, array.shape[-1])),
        lambda: (tensor.reshape(array.shape[::-1]), array.reshape(array.shape[::-1])),
        lambda: (tensor.scaled(4), array * 4),
        lambda: (tensor.map(np.abs), np.abs(array)),
        lambda: (concatenate([tensor, tensor[start:]]), np.concatenate([array, array[start:]])),
        lambda: (concatenate([Tensor.of(array), tensor]), np.concatenate([array, array])),
    ]
    if array.ndim > 1:
        steps += [
            lambda: (tensor.T, array.swapaxes(-1, -2)),
            lambda: (tensor[start - rows], array[start]),
        ]
    return draw(st.sampled_from(steps))()


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data())
def test_any_chain_of_views_reads_as_numpy_computes_it(data):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=2))
    tensor, _, array = quantised(*shape, data.draw(st.sampled_from([32, 64])))
    if data.draw(st.booleans()):
        tensor, array = Tensor.of(array.astype(np.float16)), array.astype(np.float16).astype("f4")
    for _ in range(data.draw(st.integers(1, 4))):
        tensor, array = one_step(data.draw, tensor, array)
    start = data.draw(st.integers(0, len(array)))
    stop = data.draw(st.integers(start, len(array) + 1))
    assert tensor.shape == array.shape
    with patch.object(tensor_module, "GATHER_BYTES", data.draw(st.sampled_from([512, 1 << 20]))):
        np.testing.assert_array_equal(asyncio.run(tensor.floats(start, stop)), array[start:stop])
        raw = asyncio.run(tensor.read())
    assert raw.flags.c_contiguous
    assert raw.shape == (len(array), tensor.nbytes // len(array))


async def test_views_keep_the_stored_type_where_they_can():
    tensor, raw, values = quantised(6, 64)
    assert tensor.T.T is tensor
    assert (tensor.T.dtype, tensor.reshape(12, 32).dtype) == (F32, F32)
    assert tensor.reshape(2, 3, 64)[1].dtype == concatenate([tensor, tensor]).dtype == Q8_0
    assert Tensor.of(values.astype(np.float16)).T.dtype == F16
    np.testing.assert_array_equal(await tensor.scaled(2)[2:].read(1, 3), raw[3:5])


async def test_bytes_can_be_seen_as_another_type():
    _, raw, values = quantised(6, 64)
    stored = Tensor.stored(MemorySource(raw.tobytes()), 0, raw.shape, SCALAR_TYPES["U8"])
    np.testing.assert_array_equal(await stored.view(Q8_0, (6, 64)).floats(2, 5), values[2:5])
    with pytest.raises(ValueError, match="does not hold"):
        stored.view(Q8_0, (6, 32))


async def test_a_row_costs_one_read_of_that_row():
    source = Counting(bytes(1000 * 2048))
    await Tensor.stored(source, 0, (1, 1000, 1024), F16).reshape(1000, 1024).floats(500, 501)
    assert source.reads == [2048]


async def test_a_transpose_is_gathered_in_bounded_pieces(monkeypatch):
    monkeypatch.setattr(tensor_module, "GATHER_BYTES", 4096)
    array = np.arange(200 * 300, dtype=np.float32).reshape(200, 300)
    source = Counting(array.tobytes())
    rows = await Tensor.stored(source, 0, array.shape, F32).T.floats(10, 50)
    np.testing.assert_array_equal(rows, array.T[10:50])
    assert max(source.reads) <= 4096


async def test_floats_can_be_changed_without_changing_the_tensor():
    tensor = Tensor.of(np.ones((2, 2), np.float32))
    (await tensor.floats())[:] = 0
    assert (await tensor.floats()).all()
