"""A browser profile that the first release's own build has filled opens whole in this one."""

import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser.page.test_offline import host  # noqa: F401
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.browser import ROOT, node
from tests.support.chat import ChatPage, chat_context
from tests.support.library import Models, file_of, speller

RELEASE = "2924124"


@pytest.fixture
def released(tmp_path, monkeypatch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("This clone does not have the first release.")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    for name in ("node_modules", ".venv"):
        (tmp_path / name).symlink_to(ROOT / name)
    cache = os.environ.get("RWKV_WEB_BUILD_CACHE", ROOT / "build/cache")
    monkeypatch.setenv("RWKV_WEB_BUILD_CACHE", str(cache))
    node("scripts/site/build.mjs", "--out", tmp_path / "out", cwd=tmp_path)
    return tmp_path / "out"


def test_chats_settings_states_and_the_library(cpu_browser, host, released, built_site):  # noqa: F811
    weights = speller()
    with chat_context(cpu_browser) as context:
        host.folder = released
        chat = ChatPage(context.new_page(), host.url).wait_until_ready()
        models = Models(chat.page)
        models.pick({"base.st": file_of(weights)})
        models.answer("Load")
        models.expect_stored("base.st")
        models.pick({"lora.st": file_of(keyed(random_pairs(weights)), "f32")}, "Add an adapter…")
        models.dialog.get_by_role("spinbutton").fill("8")
        models.answer("Apply")
        models.expect_stored("lora.st")
        models.pick({"state.st": file_of(random_state(), "f32")}, "Choose a state…")
        models.expect_stored("state.st")
        chat.go("Settings")
        chat.page.get_by_label("System prompt").fill("Be brief.")
        chat.set_number("Longest reply", 7)
        chat.go("New chat")
        chat.ask("First")
        reply = chat.edit(0, "Second")
        chat.wait_until_stored(reply)
        before, hashes = chat.download("Export as JSON"), sorted(models.stored_hashes())

        host.folder = built_site
        chat.page.reload()
        expect(chat.button("Attach a document")).to_be_visible()
        expect(chat.messages).to_have_text(["Second", reply])
        assert chat.download("Export as JSON") == before
        chat.button("Regenerate").click()
        expect(chat.turns.last).to_contain_text("2 / 2")
        assert chat.finished_reply() == reply and len(reply) == 7
        prompt, cached = chat.usage()
        assert prompt - cached == len("Assistant:")

        chat.go("Settings")
        expect(chat.page.get_by_label("System prompt")).to_have_value("Be brief.")
        models.expect_in_use("base.st")
        expect(models.current).to_contain_text("lora.stalpha 8")
        expect(models.current).to_contain_text("state.st")
        assert sorted(models.stored_hashes()) == hashes and not chat.errors
