"""The download cache, outside a browser."""

import asyncio
import errno
import hashlib
import json
import os
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.sources import DownloadOptions, cache_folder, open_sources, remote
from rwkv_web.sources.address import Address
from rwkv_web.sources.native import downloader, reader
from rwkv_web.sources.native.cache import CacheEntry
from tests.formats import writers
from tests.sources.server import serving
from tests.support import hub as hubs
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.library import file_of, speller
from tests.support.weights import save_pth

pytestmark = pytest.mark.filterwarnings("ignore::rwkv_web.LoadWarning")

WEIGHTS = speller(layers=6)
MODEL, OTHER = file_of(WEIGHTS), file_of(speller(1, layers=6))
RANGE = 100_000


class LostError(Exception):
    pass


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", RANGE)
    monkeypatch.setattr(downloader, "OVERLAP_BYTES", 1000)


def publish(hub, data=MODEL):
    hub.publish("owner/repo", {"model.st": data})
    return f"{hub.url}/owner/repo/resolve/main/model.st"


async def logits(model, **options):
    async with await rwkv_web.load(model, backend="cpu", **options) as engine:
        return (await engine.logits([3, 1, 4])).tolist()


async def interrupt(url):
    def fail(stage, done, total):
        if done >= 2 * RANGE:
            raise LostError

    with pytest.raises(LostError):
        await logits(url, on_progress=fail)


async def test_a_second_load_downloads_nothing_and_needs_no_server(hub, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    writers.save_shards(WEIGHTS, folder)
    save_pth(keyed(random_pairs(WEIGHTS)), folder / "lora.pth")
    save_pth(random_state(layers=6), folder / "state.pth")
    hub.publish("owner/repo", {path.name: path.read_bytes() for path in folder.iterdir()})

    def load(root):
        lora = [{"source": f"{root}/lora.pth", "alpha": 8}]
        return logits(f"{root}/model.safetensors.index.json", lora=lora, state=f"{root}/state.pth")

    expected, root = await load(folder), f"{hub.url}/owner/repo/resolve/main"
    assert await load(root) == expected
    kept = {file.name for file in await rwkv_web.list_downloads()}
    assert kept == {path.name for path in folder.iterdir()}
    hub.sent = 0
    assert (await load(root), hub.sent) == (expected, 0)
    hub.blocked = True
    assert await load(root) == expected


@pytest.mark.parametrize("plain", [False, True])
async def test_a_changed_file_of_the_same_size_is_noticed(hub, plain):
    for data in (MODEL, OTHER):
        url = hub.plain_url("model.st", data) if plain else publish(hub, data)
        assert await logits(url) == await logits(data)
    (kept,) = await rwkv_web.list_downloads()
    assert (kept.source, kept.complete, kept.path.read_bytes()) == (url, True, OTHER)


async def test_the_copy_outlives_a_failed_update_a_sign_in_page_and_the_file_itself(hub):
    url, expected = publish(hub), await logits(MODEL)
    await logits(url)
    await interrupt(publish(hub, OTHER))
    hub.publish("owner/repo", {})
    assert await logits(url) == expected
    with serving() as server:
        url = server.publish("model.st", MODEL)
        await logits(url)
        server.publish("model.st", b"<!doctype html>")
        server.headers["Content-Type"] = "text/html"
        assert await logits(url) == expected


async def test_a_server_with_neither_ranges_nor_head_sends_the_file_once(hub):
    with serving() as server:
        server.ranges = False
        url = server.publish("model.st", MODEL)
        await logits(url)
        assert len(server.requests) == 1
        await logits(url)
        assert [method for method, *_ in server.requests] == ["GET", "HEAD"]
        shorter = file_of(speller(2))
        server.publish("model.st", shorter)
        server.script = [405]
        assert await logits(url) == await logits(shorter)


@pytest.mark.parametrize(("then", "first_report"), [(MODEL, 3 * RANGE), (OTHER, RANGE)], ids="ab")
async def test_a_download_resumes_unless_the_file_has_changed(hub, then, first_report):
    await interrupt(publish(hub))
    assert [(f.bytes, f.complete) for f in await rwkv_web.list_downloads()] == [(2 * RANGE, False)]
    reports = []
    found = await logits(publish(hub, then), on_progress=lambda *report: reports.append(report))
    assert (found, reports[0]) == (await logits(then), ("download", first_report, len(MODEL)))


async def test_the_hubs_hash_is_checked(hub):
    url = publish(hub)
    await interrupt(url)
    (partial,) = await rwkv_web.list_downloads()
    with partial.path.open("r+b") as file:
        file.seek(RANGE)
        file.write(b"damage")
    with pytest.raises(FileError, match="SHA-256"):
        await logits(url)
    assert await rwkv_web.list_downloads() == []
    assert await logits(url) == await logits(MODEL)


async def test_an_edited_copy_is_replaced_and_a_touched_one_is_not(hub):
    url = publish(hub)
    expected = await logits(url)
    (kept,) = await rwkv_web.list_downloads()
    os.utime(kept.path, (1, 1))
    hub.sent = 0
    assert (await logits(url), hub.sent) == (expected, 0)
    kept.path.write_bytes(OTHER)
    assert await logits(url) == expected

    record = kept.path.with_name(".record.json")
    assert json.loads(record.read_bytes())["version"] == 1
    record.write_text("[")
    assert await logits(url) == expected


async def test_what_is_refused_is_neither_downloaded_nor_kept(hub, tmp_path):
    transformer = {"model.layers.0.self_attn.q_proj.weight": np.ones((999, 999), np.float32)}
    for data in (save_pth(transformer, tmp_path / "file").read_bytes(), b"<!doctype html><html>"):
        with pytest.raises(FileError):
            await logits(publish(hub, data))
        assert await rwkv_web.list_downloads() == []
    assert hub.sent < 500_000


async def test_two_loads_at_once_share_a_download(hub):
    url = publish(hub)
    first, second = await asyncio.gather(logits(url), logits(url))
    assert first == second == await logits(MODEL)
    assert hub.sent < 1.8 * len(MODEL)


async def test_without_cache_a_copy_is_neither_made_nor_used(hub, download_cache):
    url = publish(hub)
    await logits(url, cache=False)
    assert not download_cache.exists()
    await logits(url)
    hub.blocked = True
    with pytest.raises(FileError, match="Cannot fetch"):
        await logits(url, cache=False)


async def test_a_cache_that_cannot_be_written_still_loads(hub, download_cache, caplog):
    download_cache.parent.mkdir(exist_ok=True)
    download_cache.write_text("A file, where the folder should be.")
    assert await logits(publish(hub)) == await logits(MODEL)
    assert "Cannot keep model.st" in caplog.text


async def test_a_name_in_a_url_stays_inside_the_cache(hub, download_cache):
    with serving() as server:
        server.publish("../../模型 1.st", MODEL)
        async with await rwkv_web.load(f"{server.url}..%2F..%2F模型 1.st", backend="cpu") as engine:
            assert engine.info.name.endswith("模型 1.st")
    (kept,) = await rwkv_web.list_downloads()
    assert kept.path.resolve().parent.parent == download_cache / "models"


def test_the_cache_is_in_the_usual_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("RWKV_WEB_CACHE")
    monkeypatch.setattr(
        "platformdirs.user_cache_path", lambda name, **_: tmp_path / "system" / name
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "system" / "rwkv-web"
    (tmp_path / "rwkv-web" / "models").mkdir(parents=True)  # where 0.1.0 had them on macOS
    assert cache_folder() == tmp_path / "rwkv-web"


async def test_a_config_that_fails_is_never_passed_over_unless_it_was_missing_before(
    hub, monkeypatch
):
    hub.publish(
        "owner/lora",
        {
            "adapter_model.safetensors": file_of(
                keyed(
                    random_pairs(WEIGHTS), ".lora_A.weight", ".lora_B.weight", "base_model.model."
                ),
                "f32",
            )
        },
    )
    lora = [{"source": f"{hub.url}/owner/lora/resolve/main/adapter_model.safetensors", "alpha": 8}]
    connect = downloader.NativeDownloader.connect
    trouble = None

    async def connect_with_trouble(self, address):
        if trouble and address.url.endswith(".json"):
            await trouble()
        return await connect(self, address)

    async def failing():
        raise FileError("The server failed.", reason="network")

    monkeypatch.setattr(downloader.NativeDownloader, "connect", connect_with_trouble)
    monkeypatch.setattr(remote, "NEW_SIBLING_SECONDS", 0.1)
    trouble = failing
    for _ in range(2):
        with pytest.raises(FileError, match="The server failed"):
            await logits(MODEL, lora=lora)
    trouble = None
    expected = await logits(MODEL, lora=lora)
    for trouble in (failing, asyncio.Event().wait):  # noqa: B007
        assert await logits(MODEL, lora=lora) == expected


async def test_a_new_etag_is_a_new_file_though_its_size_and_date_stay(server):
    server.headers["Last-Modified"] = "Thu, 01 Jan 2026 00:00:00 GMT"
    for etag, data in [('"first"', MODEL), ('"second"', OTHER)]:
        server.headers["ETag"] = etag
        assert await logits(server.publish("model.st", data)) == await logits(data)


async def test_a_dropped_download_goes_on_inside_the_file(hub):
    hub.faults += [hubs.Fault(drop_at=0.5), hubs.Fault(html=True), hubs.Fault(ignore_range=True)]
    assert await logits(publish(hub)) == await logits(MODEL)
    resumed_at = len(MODEL) // 2 // RANGE * RANGE
    assert hub.starts == [0, resumed_at, resumed_at]


async def test_an_update_that_fails_its_hash_leaves_the_copy(hub):
    url = publish(hub)
    expected = await logits(url)
    hub.faults.append(hubs.Fault(corrupt=True))
    with pytest.raises(FileError) as caught:
        await logits(publish(hub, OTHER))
    assert (caught.value.reason, caught.value.details["file"]) == ("wrong-hash", "model.st")
    hub.blocked = True
    assert await logits(url) == expected


async def test_a_half_uploaded_file_leaves_the_copy(hub):
    url = hub.plain_url("model.st", MODEL)
    expected = await logits(url)
    with pytest.raises(FileError):
        await logits(hub.plain_url("model.st", OTHER[: len(OTHER) // 2]))
    hub.cdn_blocked = True
    assert await logits(url) == expected


async def test_shards_are_replaced_together_or_not_at_all(hub, tmp_path):
    def publish_shards(weights, folder):
        folder.mkdir()
        writers.save_shards(weights, folder)
        hub.publish("owner/repo", {path.name: path.read_bytes() for path in folder.iterdir()})
        return folder

    url = f"{hub.url}/owner/repo/resolve/main/model.safetensors.index.json"
    old = publish_shards(WEIGHTS, tmp_path / "old")
    await logits(url)
    new = publish_shards(speller(1, layers=6), tmp_path / "new")
    hub.faults += [hubs.Fault(), hubs.Fault(status=404)]  # the first shard arrives, and no more
    with pytest.raises(FileError):
        await logits(url)
    hub.blocked = True
    assert await logits(url) == await logits(old)
    hub.blocked = False
    assert await logits(url) == await logits(new)


async def test_a_copy_that_cannot_be_replaced_or_deleted_is_still_superseded(hub, monkeypatch):
    """As on Windows, while some process has the copy open."""
    url = publish(hub)
    await logits(url)
    (old,) = await rwkv_web.list_downloads()

    def refusing(operation):
        def refuse_the_open_file(*paths, **options):
            if old.path in map(Path, paths):
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return operation(*paths, **options)

        return refuse_the_open_file

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    assert await logits(publish(hub, OTHER)) == await logits(OTHER)
    assert old.path.read_bytes() == MODEL
    hub.blocked = True
    assert await logits(url) == await logits(OTHER)


async def test_the_lock_holds_where_there_is_no_fcntl(hub, monkeypatch):
    """Our own code once locked with `fcntl` alone, and so not at all on Windows."""
    monkeypatch.setitem(sys.modules, "fcntl", None)
    url = publish(hub)
    await interrupt(url)
    async with CacheEntry.of(Address(url)).lock():
        with pytest.raises(FileError, match="under way"):
            await rwkv_web.delete_downloads()
    assert len(await rwkv_web.delete_downloads()) == 1


@pytest.mark.parametrize(
    "damage",
    [{"name": 5}, {"marks": None}, {"bytes": "many"}, {"source": []}, {"sha256": 1}, {"file": {}}],
    ids=str,
)
async def test_a_damaged_record_counts_as_no_copy(hub, damage):
    url = publish(hub)
    (source,) = await open_sources(url, DownloadOptions())
    record = source.contents.path.with_name(".record.json")
    record.write_text(json.dumps(json.loads(record.read_bytes()) | damage))
    assert await rwkv_web.list_downloads() == []
    (source,) = await open_sources(url, DownloadOptions())
    assert source.contents.path.read_bytes() == MODEL


async def test_a_copy_that_version_0_1_0_made_is_used_with_no_download(hub, download_cache):
    url = hub.plain_url("my model.st", MODEL)
    key = hashlib.sha256(url.encode()).hexdigest()[:32]
    folder = download_cache / "models" / key
    folder.mkdir(parents=True)
    (folder / "my_model.st").write_bytes(MODEL)
    with urllib.request.urlopen(urllib.request.Request(url, method="HEAD")) as response:
        etag = response.headers["ETag"]
    record = {
        "source": url,
        "name": "my model.st",
        "bytes": len(MODEL),
        "address": key,
        "marks": {"etag": etag},
        "sha256": hashlib.sha256(MODEL).hexdigest(),
        "modified": (folder / "my_model.st").stat().st_mtime_ns,
        "version": 1,
    }
    (folder / ".record.json").write_text(json.dumps(record))
    assert (await logits(url), hub.sent) == (await logits(MODEL), 0)


@pytest.fixture
def full_disk(monkeypatch):
    """Downloads and temporary files are written to the device that is always full."""
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    real_open = Path.open

    def open_on_full_disk(path, mode="r", *rest, **options):
        return real_open(Path("/dev/full") if mode == "ab" else path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **_: real_open(Path("/dev/full"), "wb", 0)
    )


@pytest.mark.usefixtures("full_disk")
async def test_with_a_full_disk_the_published_hash_is_still_checked(hub, caplog):
    hub.faults += [hubs.Fault(corrupt=True)] * 2
    url = publish(hub)
    with pytest.raises(FileError) as caught:
        await logits(url)
    assert caught.value.reason == "wrong-hash"
    assert await logits(url) == await logits(MODEL)
    assert "No space left on device" in caplog.text
    assert await rwkv_web.list_downloads() == []


@pytest.mark.usefixtures("full_disk")
async def test_a_full_disk_is_not_blamed_on_the_connection(server):
    server.ranges = False  # so the file has to be stored somewhere
    with pytest.raises(FileError, match="No space left on device") as caught:
        await logits(server.publish("model.st", MODEL))
    assert (caught.value.reason, len(server.requests)) == ("storage-full", 1)
