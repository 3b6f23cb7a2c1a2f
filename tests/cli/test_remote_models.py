"""Catalogue names and URLs, where a command takes a model."""

import io
import json

import pytest

from tests.formats import writers
from tests.support.hub import running_hub
from tests.support.hub_releases import REPOSITORY, small_release
from tests.support.library import CATALOGUE, file_of, native_reply, speller
from tests.support.weights import random_weights

pytestmark = pytest.mark.usefixtures("packaged_site")

ENTRY = CATALOGUE["g1-0.1b-q8"]
MODEL = file_of(speller())


@pytest.fixture
def hub(monkeypatch):
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.publish(ENTRY["repo"], {ENTRY["path"]: MODEL})
        yield hub


def models_of(site):
    return json.loads((site / "site.json").read_bytes())["model"]


def test_a_name_is_downloaded_once_for_build_and_chat(rwkv_web, hub, tmp_path, monkeypatch):
    built = rwkv_web("build", tmp_path / "site", "--model", ENTRY["name"])
    assert (built.code, "Downloading" in built.err) == (0, True)
    (published,) = models_of(tmp_path / "site")
    assert (tmp_path / "site" / published).read_bytes() == MODEL

    hub.sent = 0
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    assert rwkv_web("chat", ENTRY["name"], "--backend", "cpu").out.strip() == native_reply(MODEL)
    assert hub.sent == 0


@pytest.mark.parametrize(
    "ending", ["?token=abc123", "?download=true&sig=abc123", "#access_token=abc123"]
)
def test_a_query_is_published_only_if_it_is_called_public(rwkv_web, hub, tmp_path, ending):
    url, site = hub.plain_url("mine.st", MODEL) + ending, tmp_path / "site"
    refused = rwkv_web("build", site, "--model", url)
    assert refused.code and "--public-query" in refused.err and "abc123" not in refused.err
    assert not site.exists()

    assert rwkv_web("build", site, "--model", url, "--public-query").code == 0
    assert models_of(site) == [url]


def test_the_query_of_the_hubs_download_button_is_no_secret(rwkv_web, hub, tmp_path):
    url = f"{hub.plain_url('mine.st', MODEL)}?download=true"
    assert rwkv_web("build", tmp_path / "site", "--model", url).code == 0
    assert models_of(tmp_path / "site") == [url]


@pytest.mark.parametrize(("user", "query"), [("me:abc123@", ""), ("", "?token=abc123")])
def test_a_secret_in_an_assistants_address_is_not_published(rwkv_web, hub, tmp_path, user, query):
    url = hub.plain_url("mine.st", MODEL).replace("//", f"//{user}", 1) + query
    model = {"name": "mine.st", "files": [{"name": "mine.st", "url": url}]}
    assistant = {"format": "rwkv-web-assistant", "version": 1, "name": "Mine", "model": model}
    (tmp_path / "a.json").write_text(json.dumps(assistant))
    refused = rwkv_web("build", tmp_path / "site", "--assistant", tmp_path / "a.json")
    assert refused.code and "publish the file" in refused.err and "abc123" not in refused.err
    assert not (tmp_path / "site").exists()


def test_downloads_are_listed_and_deleted(rwkv_web, hub, monkeypatch, download_cache):
    url = hub.plain_url("mine.st", MODEL)
    for model in (["--no-cache", url], [ENTRY["name"]], [f"{url}?token=secret"]):
        assert url not in rwkv_web("downloads").out
        monkeypatch.setattr("sys.stdin", io.StringIO(""))
        assert rwkv_web("chat", *model, "--backend", "cpu").code == 0

    def listed():
        return sorted(line.split()[-1] for line in rwkv_web("downloads").out.splitlines()[:-1])

    assert listed() == [ENTRY["name"], url]
    assert rwkv_web("downloads", "--delete", "other").code == 1
    assert rwkv_web("downloads", "--delete", ENTRY["name"].upper()).code == 0
    assert listed() == [url]
    assert rwkv_web("downloads", "--clear").code == 0
    assert sum(path.stat().st_size for path in download_cache.rglob("*") if path.is_file()) == 0


def test_a_url_is_checked_and_left_where_it_is(rwkv_web, hub, tmp_path):
    shards = tmp_path / "shards"
    shards.mkdir()
    writers.save_shards(random_weights("7", width=256, vocab=256, layers=4), shards)
    files = {path.name: path.read_bytes() for path in shards.iterdir()}
    hub.publish("owner/repo", files)
    root, site = f"{hub.url}/owner/repo/resolve/main", tmp_path / "site"
    assert rwkv_web("build", site, "--model", f"{root}/model.safetensors.index.json").code == 0
    shards = [f"{root}/{name}" for name in sorted(files) if "-of-" in name]
    assert [url for url in models_of(site) if not url.endswith("/config.json")] == shards
    assert not (site / "models").exists()
    assert hub.sent < sum(map(len, files.values())) / 4


def test_a_link_to_a_repository_is_published_as_its_files(rwkv_web, hub, tmp_path):
    hub.publish(REPOSITORY, small_release().files)
    assert rwkv_web("build", tmp_path / "site", "--model", f"{hub.url}/{REPOSITORY}").code == 0
    names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    names += ["config.json", "tokenizer.json"]
    root = f"{hub.url}/{REPOSITORY}/resolve/main"
    assert models_of(tmp_path / "site") == [f"{root}/{name}" for name in names]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("http://{host}/{repo}/resolve/main/none.pth", "404"),
        ("http://me:secret@{host}/{repo}/resolve/main/{path}", "password"),
    ],
)
def test_a_url_that_no_visitor_could_load_is_refused(rwkv_web, hub, tmp_path, address, cause):
    url = address.format(host=hub.url.removeprefix("http://"), **ENTRY)
    outcome = rwkv_web("build", tmp_path / "site", "--model", url)
    assert outcome.code and cause in outcome.err and "secret" not in outcome.err
    assert not (tmp_path / "site").exists()
