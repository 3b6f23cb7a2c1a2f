"""Models by name."""

import json
from pathlib import Path

import numpy as np
import pytest

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.sources import catalogue
from tests.support.weights import random_weights, save_pth

ENTRIES = json.loads(catalogue.CATALOGUE.read_bytes())["models"]
ENTRY = next(entry for entry in ENTRIES if "sha256" not in entry)


@pytest.fixture
def hub(hub, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("MODELSCOPE_ENDPOINT", hub.modelscope_ip_url)
    return hub


@pytest.fixture
def data(tmp_path):
    return save_pth(random_weights("7"), tmp_path / "original.pth").read_bytes()


async def logits(model, **options):
    async with await rwkv_web.load(model, backend="cpu", **options) as engine:
        return await engine.logits([3, 1, 4])


async def test_a_name_is_downloaded_once_and_then_loads_with_no_network(hub, data):
    hub.publish(ENTRY["repo"], {ENTRY["path"]: data})
    assert (await rwkv_web.inspect(ENTRY["name"])).file_bytes == len(data)
    assert await rwkv_web.list_downloads() == []

    reports = []
    first = await logits(ENTRY["name"], on_progress=lambda *report: reports.append(report))
    assert ("download", len(data), len(data)) in reports
    hub.blocked = True
    np.testing.assert_array_equal(first, await logits(data))
    np.testing.assert_array_equal(first, await logits(f" {ENTRY['name'].upper()} "))


async def test_an_unreachable_hub_leads_to_modelscope(hub, data):
    hub.publish_on_modelscope(ENTRY["modelscope_repo"], {ENTRY["path"]: data})
    hub.blocked = True
    with pytest.raises(FileError, match=f'"modelscope:{ENTRY["name"]}"'):
        await logits(ENTRY["name"])
    np.testing.assert_array_equal(await logits(f"modelscope:{ENTRY['name']}"), await logits(data))


async def test_a_file_of_the_same_name_comes_first(hub, data):
    Path(ENTRY["name"]).write_bytes(data)
    np.testing.assert_array_equal(await logits(ENTRY["name"]), await logits(data))
    assert hub.requests == []


def test_every_entry_has_modelscopes_own_address(monkeypatch):
    monkeypatch.delenv("MODELSCOPE_ENDPOINT", raising=False)
    owners = {"BlinkDL": "Blink_DL", "HaloWang": "HaloWang1991", "mollysama": "RWKV"}
    for entry in ENTRIES:
        owner, name = entry["repo"].split("/")
        assert catalogue.find_entry(f"modelscope:{entry['name']}").url == (
            f"https://modelscope.cn/models/{owners[owner]}/{name}/resolve/master/{entry['path']}"
        )
