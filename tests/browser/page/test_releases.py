"""RWKV's own releases, which the page fetches from a link to the hub."""

import json
from functools import cache

import pytest
from playwright.sync_api import expect

from tests.support.hub import running_hub
from tests.support.hub_releases import REPOSITORY, Release, files_of_release, small_release
from tests.support.library import Models, hub_setting, speed_setting
from tests.support.weights import random_weights
from tests.support.word_piece import world_word_piece_json

REQUEST = {"temperature": 0, "max_tokens": 4, "thinking": "off"}
LOAD_MILLISECONDS = 400_000


@cache
def real_shape_release():
    """At the shape of the 0.1B, with the whole World vocabulary as WordPiece."""
    ranks = {"w": 64, "a": 64, "v": 32, "g": 128}
    weights = random_weights(
        "7",
        layers=12,
        width=768,
        head_size=64,
        vocab=65536,
        ranks=ranks,
        first_value_residual=True,
    )
    return Release(*files_of_release(weights, world_word_piece_json(), shards=2))


@pytest.mark.parametrize(
    ("make_release", "sizes", "backend"),
    [
        (small_release, "2 layers, width 128", "cpu"),
        pytest.param(real_shape_release, "12 layers, width 768", "cpu", marks=pytest.mark.full),
        pytest.param(real_shape_release, "12 layers, width 768", "webgpu", marks=pytest.mark.full),
    ],
)
def test_a_release_answers_as_its_pth_does(browser, site, make_release, sizes, backend):
    release = make_release()
    expected = release.reply(**REQUEST)
    assert len(expected) >= REQUEST["max_tokens"]
    config = json.dumps({"version": 1, "defaults": REQUEST})
    with running_hub() as hub, browser.new_context(service_workers="block") as context:
        hub.publish(REPOSITORY, release.files)
        context.add_init_script(hub_setting(hub) + speed_setting())
        context.route("**/site.json", lambda route: route.fulfill(body=config))
        models = Models(context.new_page()).visit(f"{site.url}?backend={backend}")
        models.look_up(f"https://huggingface.co/{REPOSITORY}")
        expect(models.dialog).to_contain_text(sizes)
        models.answer("Download and load")
        expect(models.page.get_by_text("is ready")).to_be_visible(timeout=LOAD_MILLISECONDS)
        expect(models.page.locator("html")).to_have_attribute("data-backend", backend)
        models.show("")
        models.send("Hello")
        reply = models.page.locator("[data-role=assistant]")
        expect(reply).to_contain_text(expected.strip(), timeout=LOAD_MILLISECONDS)
