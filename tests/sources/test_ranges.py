"""How many bytes and requests a pass over a file takes, whatever the order of its tensors."""

import numpy as np
import pytest

from rwkv_web.sources import MemorySource, ranges

LAYERS, KINDS, TENSOR_BYTES = 24, 12, 80_000
DATA = np.random.default_rng(0).bytes(LAYERS * KINDS * TENSOR_BYTES)


@pytest.mark.quick
@pytest.mark.parametrize(("grouped_by", "most_requests"), [("layer", 25), ("kind", 300)])
async def test_a_file_is_fetched_about_once(monkeypatch, grouped_by, most_requests):
    monkeypatch.setattr(ranges, "LARGE_BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(ranges, "LARGE_READ_BYTES", TENSOR_BYTES)
    monkeypatch.setattr(ranges, "LEFTOVER_BYTES", 2 << 20)
    fetched = []

    async def fetch(wanted):
        fetched.append(len(wanted))
        return MemorySource(DATA[wanted.start : wanted.stop])

    source = ranges.RangeSource("model", len(DATA), fetch)
    for layer in range(LAYERS):
        for kind in range(KINDS):
            place = layer * KINDS + kind if grouped_by == "layer" else kind * LAYERS + layer
            start = place * TENSOR_BYTES
            data = await source.read(start, TENSOR_BYTES)
            assert data.tobytes() == DATA[start : start + TENSOR_BYTES]
    assert len(fetched) <= most_requests
    assert sum(fetched) < 2 * len(DATA)
