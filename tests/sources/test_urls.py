"""Reading a URL by range, from a server that misbehaves as real ones do."""

import asyncio
import gzip
import re
import tracemalloc

import numpy as np
import pytest

import rwkv_web
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.errors import FileError
from rwkv_web.sources import open_sources, ranges
from tests.formats import writers
from tests.sources.server import serving
from tests.support.weights import random_weights, save_pth, save_safetensors

pytestmark = pytest.mark.quick

DATA = np.random.default_rng(0).bytes(300_000)


async def test_ranges_are_read_with_one_plain_header(server):
    (source,) = await open_sources(server.publish("é b.st", DATA) + "?download=true")
    assert (source.name, source.size) == ("é b.st", len(DATA))
    for offset, size in [(0, 10), (100_000, 150_000), (299_990, 10), (65_530, 12)]:
        assert bytes(await source.read(offset, size)) == DATA[offset : offset + size]
    for _, _, headers in server.requests:
        assert re.fullmatch(r"bytes=\d+-\d+", headers["Range"])


async def test_neighbouring_small_reads_share_a_request(server):
    (source,) = await open_sources(server.publish("model", DATA))
    for offset in range(70_000, 120_000, 1000):
        assert bytes(await source.read(offset, 1000)) == DATA[offset : offset + 1000]
    assert len(server.requests) == 2


async def test_scattered_reads_in_flight_together_fetch_each_byte_once(server):
    (source,) = await open_sources(server.publish("model", DATA))
    offsets = np.random.default_rng(0).integers(0, len(DATA) - 9000, 100).tolist()
    parts = await asyncio.gather(*(source.read(offset, 9000) for offset in offsets))
    assert [bytes(part) for part in parts] == [DATA[offset : offset + 9000] for offset in offsets]
    assert server.sent == len(DATA)


async def test_only_the_latest_blocks_are_kept(server, monkeypatch):
    monkeypatch.setattr(ranges, "SMALL_BLOCKS", 2)
    (source,) = await open_sources(server.publish("model", DATA))
    for block, requests in [(1, 2), (3, 3), (1, 3), (2, 4), (1, 4), (3, 5)]:
        offset = block * ranges.SMALL_BLOCK_BYTES
        assert bytes(await source.read(offset, 9)) == DATA[offset : offset + 9]
        assert len(server.requests) == requests


async def test_a_model_of_many_small_tensors_is_fetched_about_once(server, tmp_path):
    data = save_pth(random_weights("7", layers=12, width=64), tmp_path / "model").read_bytes()
    async with await rwkv_web.load(server.publish("model", data), backend="cpu"):
        assert server.sent < 1.5 * len(data)


async def test_without_ranges_the_file_is_fetched_once_and_kept_off_the_heap(server):
    server.ranges = False
    url = server.publish("model", DATA * 100)
    tracemalloc.start()
    (source,) = await open_sources(url)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bytes(await source.read(99 * len(DATA), len(DATA))) == DATA
    assert (source.name, len(server.requests)) == ("model", 1)
    assert peak < source.size / 3
    source.close()


async def test_a_server_may_stop_honouring_ranges(server):
    (source,) = await open_sources(server.publish("model", DATA))
    server.ranges = False
    for offset in (200_000, 100_000):
        assert bytes(await source.read(offset, 9)) == DATA[offset : offset + 9]
    assert len(server.requests) == 2
    source.close()


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", ["drop", 503])
async def test_passing_faults_are_retried(server, has_ranges, fault):
    server.ranges, server.script = has_ranges, [fault, fault]
    (source,) = await open_sources(server.publish("model", DATA))
    server.script = [fault, fault]
    assert bytes(await source.read(0, len(DATA))) == DATA
    source.close()


@pytest.mark.parametrize(
    ("script", "message", "reason"),
    [
        ([404], "404. Check the address", "not-found"),
        ([401], "401.*sign-in", "gated"),
        ([503] * 3, "503. Try again later", "server"),
        (["drop"] * 3, "cut off", "network"),
    ],
)
async def test_lasting_faults_are_named_without_the_query(server, script, message, reason):
    server.script = list(script)
    with pytest.raises(FileError, match=message) as caught:
        await open_sources(server.publish("model", DATA) + "?token=private")
    assert caught.value.reason == reason
    assert "private" not in f"{caught.value} {caught.value.details}"


async def test_a_signed_address_is_never_used_twice(server):
    server.publish("model", server.publish("signed", DATA))
    (source,) = await open_sources(server.url + "model")
    server.files = {"model": server.url + "fresh", "fresh": DATA}
    assert bytes(await source.read(200_000, 100_000)) == DATA[200_000:]
    assert [name for _, name, _ in server.requests] == ["model", "signed", "model", "fresh"]


async def test_a_compressed_answer_is_fetched_whole_and_unpacked(server):
    server.headers["Content-Encoding"] = "gzip"
    (source,) = await open_sources(server.publish("model", gzip.compress(DATA)))
    assert bytes(await source.read(0, source.size)) == DATA
    source.close()


async def test_a_proxy_in_the_environment_is_used(server, monkeypatch):
    server.publish("model", DATA)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    with serving() as origin:
        (source,) = await open_sources(origin.url + "model")
    assert (source.size, origin.requests) == (len(DATA), [])


async def test_wrong_bytes_are_never_returned(server):
    server.headers["ETag"] = '"first"'
    (source,) = await open_sources(server.publish("model", DATA))
    server.script = ["shift"]
    with pytest.raises(FileError, match="other bytes"):
        await source.read(100_000, 100_000)
    server.headers["ETag"] = '"second"'
    with pytest.raises(FileError, match="changed on the server"):
        await source.read(100_000, 100_000)


async def test_an_error_page_and_an_empty_file_are_named(server):
    with pytest.raises(FileError, match="HTML page"):
        await open_checkpoint(server.publish("model.pth", b"<!DOCTYPE html><p>Sign in"))
    with pytest.raises(FileError, match="is empty"):
        await open_checkpoint(server.publish("model.pth", b""))


@pytest.mark.parametrize("save", [save_pth, save_safetensors, writers.save_gguf])
async def test_a_header_takes_few_requests(server, tmp_path, save):
    weights = random_weights("7", layers=12, width=128, vocab=2048)
    data = save(weights, tmp_path / "model").read_bytes()
    checkpoint = await open_checkpoint(server.publish("model", data))
    assert len(server.requests) <= 6
    assert server.sent < len(data) / 10
    np.testing.assert_array_equal(
        await checkpoint.tensors["blocks.7.att.w1"].floats(), weights["blocks.7.att.w1"]
    )


async def test_an_index_finds_its_shards_beside_it(server, tmp_path):
    writers.save_shards(random_weights("4"), tmp_path)
    for path in tmp_path.iterdir():
        server.publish(f"repo/{path.name}", path.read_bytes())
    url = server.url + "repo/model.safetensors.index.json"
    assert (await open_checkpoint(url)).spec.version == "4"
    del server.files["repo/model-00002-of-00003.safetensors"]
    with pytest.raises(FileError, match=r"model-00002-of-00003\.safetensors.* is missing"):
        await open_checkpoint(url)
