"""The page in Firefox and WebKit. Firefox also runs in test_cases.py and test_reverse.py."""

import pytest

from tests.support.library import file_of, native_reply, speller
from tests.support.other_browsers import firefox, webkit


def introduce_and_reload(tab):
    assert tab.ask("My name is Ada.") == "Nice to meet you, Ada."
    tab.reload()
    tab.find("[data-role=assistant]")
    assert tab.ask("What is my name?") == "Your name is Ada."
    assert int(tab.all("[data-cached-tokens]")[-1].get_attribute("data-cached-tokens")) > 0


def load_picked(tab, path):
    """Gives the model's reply to "Hello" outside the browser."""
    path.write_bytes(file_of(speller()))
    tab.show("models")
    tab.pick(path)
    tab.press("Load", within="//dialog")
    tab.find(f"//*[contains(@class, 'model-chip') and contains(., '{path.name}')]")
    return native_reply(path)


@pytest.mark.full
def test_firefox_chats_on_webgpu(site):
    with firefox(webgpu=True) as tab:
        tab.goto(f"{site.url}?backend=webgpu")
        introduce_and_reload(tab)
        assert tab.backend() == "webgpu"


def test_firefox_without_webgpu_keeps_a_picked_model(site, tmp_path):
    with firefox(webgpu=False) as tab:
        tab.goto(site.url)
        expected = load_picked(tab, tmp_path / "mine.st")
        tab.find("[aria-label='More about mine.st']")
        tab.reload()
        tab.show("")
        assert (tab.ask("Hello"), tab.backend()) == (expected, "cpu")


def test_webkit_chats_reloads_and_runs_a_picked_model_that_it_cannot_keep(site, tmp_path):
    with webkit(tmp_path) as tab:
        tab.goto(site.url)
        introduce_and_reload(tab)
        assert tab.backend() == "cpu"

        expected = load_picked(tab, tmp_path / "mine.st")
        tab.find("//p[contains(., 'is not kept')]")
        tab.show("")
        tab.find(".welcome")
        label, menu = (tab.find(f".picker > {name}").rect for name in ("span", "select"))
        assert menu["x"] - label["x"] - label["width"] >= 4
        assert tab.ask("Hello") == expected
