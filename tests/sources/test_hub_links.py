"""Links to RWKV's own releases on a hub, outside a browser."""

import numpy as np
import pytest

import rwkv_web
from rwkv_web.errors import FileError
from rwkv_web.sources import DownloadOptions, open_sources
from rwkv_web.sources.hub_links import parse_hub_page
from tests.support.hub_releases import REPOSITORY, small_release

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.fixture(scope="module")
def release():
    return small_release()


@pytest.fixture
def published(hub, release):
    hub.publish(REPOSITORY, release.files)
    hub.publish_on_modelscope(REPOSITORY, release.files)
    return hub


async def reply_of(model):
    async with await rwkv_web.load(model, backend="cpu") as engine:
        reply = await engine.completions.create(prompt="hello", temperature=0, max_tokens=8)
        return reply["choices"][0]["text"]


async def test_a_repository_answers_as_its_pth_does_and_again_with_no_network(
    published, release, monkeypatch
):
    monkeypatch.setenv("HF_ENDPOINT", published.url)
    link = f"https://huggingface.co/{REPOSITORY}"
    assert await reply_of(link) == await release.completion("hello")
    cached = {file.name for file in await rwkv_web.list_downloads()}
    assert cached == {*SHARDS, "model.safetensors.index.json", "config.json", "tokenizer.json"}
    assert published.starts == [0, 0]  # one download for each shard
    json_requests = [path for _, path, _ in published.requests if path.endswith(".json")]
    assert len(json_requests) == len(set(json_requests)) == 3

    published.blocked = True
    assert await reply_of(link) == await release.completion("hello")


@pytest.mark.parametrize(
    "link",
    [
        "{hub}/{repo}",
        "{hub}/{repo}/tree/main/",
        "{hub}/{repo}/blob/main/model.safetensors.index.json",
        "{hub}/{repo}/resolve/main/model.safetensors.index.json?download=true",
        "{hub}/{repo}/resolve/main/model-00002-of-00002.safetensors",
        "{modelscope}/models/{repo}/files",
        "{modelscope}/models/{repo}/file/view/master/model-00001-of-00002.safetensors",
    ],
)
async def test_every_kind_of_link_finds_the_shards_and_the_vocabulary(published, release, link):
    url = link.format(hub=published.url, modelscope=published.modelscope_ip_url, repo=REPOSITORY)
    async with await rwkv_web.load(url, backend="cpu") as engine:
        assert await engine.tokenize("hello") == [release.token_of_hello]
        logits = await engine.logits([3, 1, 4])
    async with await rwkv_web.load(release.pth, backend="cpu") as engine:
        np.testing.assert_array_equal(logits, await engine.logits([3, 1, 4]))


async def test_a_repository_of_other_files_asks_for_the_files_link(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    hub.publish("owner/many", {"a.pth": b"1", "b.pth": b"2"})
    with pytest.raises(FileError, match="link to the file itself"):
        await open_sources("https://hf.co/owner/many")


async def test_a_file_at_an_address_like_a_repositorys_is_that_file(server):
    (source,) = await open_sources(server.publish("models/tiny", b"bytes"), DownloadOptions())
    assert (bytes(await source.read(0, 5)), len(server.requests)) == (b"bytes", 1)


def test_a_files_own_link_is_no_page():
    for path in ("a/b/resolve/main/c.pth", "a", "a/b/c"):
        assert parse_hub_page(f"https://huggingface.co/{path}") is None
    assert parse_hub_page("https://example.org/models/mine.pth") is None
