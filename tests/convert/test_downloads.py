"""Converting a model that is on a server."""

import hashlib
import json
from pathlib import Path

import pytest

from rwkv_web import FileError, OptionError, convert
from rwkv_web.sources import catalogue
from rwkv_web.sources.native import downloader, reader
from tests.convert.helpers import assert_same_tensors, model, torch_load
from tests.formats import writers
from tests.support.hub import running_hub

RANGE = 70_000


class LostError(Exception):
    pass


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", RANGE)
    monkeypatch.setattr(downloader, "OVERLAP_BYTES", 1000)
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        yield hub


def cached():
    return [path.stat().st_size for path in Path("cache").rglob("*.partial")]


async def interrupted(url):
    def fail(stage, done, total):
        raise LostError

    with pytest.raises(LostError):
        await convert(url, "out.pth", on_progress=fail)
    assert cached() == [RANGE]


async def test_a_download_resumes_and_is_then_removed(hub):
    weights, source = model("7")
    url = hub.plain_url("model.pth", source.read_bytes())
    await interrupted(url)
    reports = []
    await convert(url, "out.pth", on_progress=lambda *report: reports.append(report))
    assert reports[0] == ("download", 2 * RANGE, source.stat().st_size)
    assert_same_tensors(torch_load("out.pth"), weights)
    assert cached() == []


async def test_a_file_that_changed_meanwhile_starts_again(hub):
    await interrupted(hub.plain_url("model.pth", model("7")[1].read_bytes()))
    weights, source = model("7", seed=1)
    await convert(hub.plain_url("model.pth", source.read_bytes()), "out.pth")
    assert_same_tensors(torch_load("out.pth"), weights)
    assert cached() == []


async def test_a_refusal_comes_before_the_download(hub):
    url = hub.plain_url("model.pth", model("4")[1].read_bytes())
    with pytest.raises(OptionError, match="RWKV-4"):
        await convert(url, "out.gguf")
    assert cached() == []


async def test_shards_are_found_beside_their_index(hub):
    weights, _ = model("7")
    Path("shards").mkdir()
    writers.save_shards(weights, Path("shards"))
    hub.publish("owner/repo", {path.name: path.read_bytes() for path in Path("shards").iterdir()})
    await convert(f"{hub.url}/owner/repo/resolve/main/model.safetensors.index.json", "out.pth")
    assert_same_tensors(torch_load("out.pth"), weights)


async def test_a_catalogue_name_is_fetched_and_its_hash_is_checked(hub, monkeypatch):
    weights, source = model("7")
    listed = json.loads(catalogue.CATALOGUE.read_text())
    entry = next(entry for entry in listed["models"] if "sha256" in entry)
    hub.publish(entry["repo"], {entry["path"]: source.read_bytes()})
    with pytest.raises(FileError, match="SHA-256"):
        await convert(entry["name"], "out.pth")
    assert cached() == []

    entry["sha256"] = hashlib.sha256(source.read_bytes()).hexdigest()
    monkeypatch.setattr(catalogue, "CATALOGUE", Path("catalogue.json"))
    catalogue.CATALOGUE.write_text(json.dumps(listed))
    await convert(entry["name"].upper(), "out.pth")
    assert_same_tensors(torch_load("out.pth"), weights)
