"""Loading from stand-ins that behave as Hugging Face and ModelScope do."""

import asyncio
import time
from email.utils import formatdate

import numpy as np
import pytest

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.sources import open_sources, ranges
from rwkv_web.sources.native.responses import seconds_to_wait
from tests.formats import writers
from tests.support.hub import request_budget
from tests.support.weights import random_weights, save_pth, save_safetensors

DATA = np.random.default_rng(0).bytes(300_000)
TOKENS = [3, 1, 4]


def publish(hub, data):
    hub.publish("owner/repo", {"model": data})
    return f"{hub.url}/owner/repo/resolve/main/model"


def save_by_name(weights, path):
    """As the safetensors library does: layers 10 and 11 before layer 2."""
    return save_safetensors(dict(sorted(weights.items())), path)


async def logits(model, backend="cpu", cache=False):
    async with await rwkv_web.load(model, backend=backend, cache=cache) as engine:
        return await engine.logits(TOKENS)


@pytest.fixture(scope="module")
def weights():
    return random_weights("7", layers=12, width=256, vocab=8192)


@pytest.mark.parametrize(
    ("save", "cache"),
    [
        (save_pth, True),
        (save_pth, False),
        (writers.save_rwkvcpp, True),  # which has a header before each tensor
        (writers.save_rwkvcpp, False),
        *[
            pytest.param(save, cache, marks=pytest.mark.full)
            for save in (save_by_name, writers.save_gguf)
            for cache in (False, True)
        ],
    ],
)
async def test_a_load_keeps_to_its_budget_of_requests(hub, tmp_path, weights, save, cache):
    data = save(weights, tmp_path / "model").read_bytes()
    np.testing.assert_array_equal(await logits(publish(hub, data), cache=cache), await logits(data))
    assert len(hub.requests) <= request_budget(len(data))
    assert hub.refused == []


@pytest.mark.parametrize(
    ("save", "backend"),
    [
        (save_pth, "cpu"),
        (save_by_name, "webgpu"),
        pytest.param(save_pth, "webgpu", marks=pytest.mark.full),
        pytest.param(save_by_name, "cpu", marks=pytest.mark.full),
    ],
)
async def test_a_file_of_many_windows_is_fetched_about_once(
    hub, tmp_path, weights, monkeypatch, save, backend
):
    monkeypatch.setattr(ranges, "LARGE_BLOCK_BYTES", 1 << 20)
    monkeypatch.setattr(ranges, "LEFTOVER_BYTES", 4 << 20)
    data = save(weights, tmp_path / "model").read_bytes()
    np.testing.assert_array_equal(
        await logits(publish(hub, data), backend), await logits(data, backend)
    )
    assert len(data) <= hub.sent < 1.2 * len(data)


async def test_shards_keep_to_one_budget(hub, tmp_path, weights):
    writers.save_shards(weights, tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    hub.publish("owner/repo", files)
    url = f"{hub.url}/owner/repo/resolve/main/model.safetensors.index.json"
    np.testing.assert_array_equal(await logits(url), await logits(tmp_path))
    assert len(hub.requests) <= request_budget(sum(map(len, files.values())))
    assert hub.refused == []


@pytest.mark.parametrize("save", [save_pth, writers.save_rwkvcpp])
async def test_a_header_is_not_fetched_in_windows(hub, tmp_path, weights, save):
    data = save(weights, tmp_path / "model").read_bytes()
    assert (await rwkv_web.inspect(publish(hub, data))).layers == 12
    assert hub.sent < len(data) / 4


async def test_any_reads_through_a_window_give_the_files_bytes(hub, monkeypatch):
    for name, size in [
        ("LARGE_BLOCK_BYTES", 9000),
        ("LEFTOVER_BYTES", 30_000),
        ("READ_ONCE_BYTES", 999),
    ]:
        monkeypatch.setattr(ranges, name, size)
    monkeypatch.setattr(ranges, "HEADER_REQUESTS", 0)
    (source,) = await open_sources(publish(hub, DATA))
    rng = np.random.default_rng(0)
    reads = [(int(rng.integers(280_000)), int(20_000 ** rng.random())) for _ in range(200)]
    parts = await asyncio.gather(*(source.read(*read) for read in reads))
    assert [bytes(part) for part in parts] == [DATA[at : at + size] for at, size in reads]


@pytest.mark.parametrize("header", ["RateLimit", "Retry-After"])
async def test_a_busy_hub_is_left_alone_for_as_long_as_it_asks(hub, header, caplog):
    url = publish(hub, DATA)
    hub.busy_until, hub.busy_header = time.monotonic() + 1, header
    (source,) = await open_sources(url)
    assert bytes(await source.read(0, 9)) == DATA[:9]
    assert hub.refused == [429]
    assert "is busy. Waiting" in caplog.text


async def test_a_very_long_wait_is_reported_instead(hub):
    hub.busy_until = time.monotonic() + 3600
    with pytest.raises(FileError, match=r"429\. Try again in 60 min"):
        await open_sources(publish(hub, DATA))
    assert hub.refused == [429]


def test_a_wait_may_be_given_as_a_date():
    date = formatdate(time.time() + 600, usegmt=True)
    assert 500 < seconds_to_wait({"retry-after": date}) <= 600
    assert seconds_to_wait({"retry-after": "soon"}) == 60


async def test_a_range_answered_with_200_is_a_range(hub):
    hub.publish_on_modelscope("owner/repo", {"model": DATA})
    (source,) = await open_sources(
        f"{hub.modelscope_ip_url}/models/owner/repo/resolve/master/model"
    )
    assert source.size == len(DATA)
    assert bytes(await source.read(200_000, 70_000)) == DATA[200_000:270_000]
    assert hub.sent < len(DATA) / 2
