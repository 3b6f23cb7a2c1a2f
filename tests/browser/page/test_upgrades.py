"""A browser profile that an earlier release's own build has filled opens whole in this one."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser.page.test_offline import host  # noqa: F401
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.browser import ROOT, node
from tests.support.chat import chat_context
from tests.support.library import file_of, speller
from tests.support.tune import ENDLESS, TunePage

FIRST_RELEASE = "2924124"
RELEASE_0_1_0 = "7221a94"


@pytest.fixture
def old_site(request, tmp_path, monkeypatch):
    """The site as the commit `request.param` builds it."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("This clone does not have that release.")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    for name in ("node_modules", ".venv"):
        (tmp_path / name).symlink_to(ROOT / name)
    # Compiling its kernels takes a minute. Without them it runs on NumPy, and stores the same.
    kernels_step = tmp_path / "scripts/site/cpu-kernels.mjs"
    kernels_step.write_text("export function compileCpuKernels() {}")
    cache = os.environ.get("RWKV_WEB_BUILD_CACHE", ROOT / "build/cache")
    monkeypatch.setenv("RWKV_WEB_BUILD_CACHE", str(cache))
    node("scripts/site/build.mjs", "--out", tmp_path / "out", cwd=tmp_path)
    return tmp_path / "out"


@pytest.fixture
def page(cpu_browser, host, old_site):  # noqa: F811
    host.folder = old_site
    with chat_context(cpu_browser) as context:
        page = TunePage(context.new_page(), host.url)
        page.status = page.status.or_(page.page.locator(".standing"))  # its class in 0.1.0
        yield page
        assert not page.errors


def fill_profile(page):
    """Stores a model, an adapter, a state, settings and a chat with two branches.

    Returns the reply that is shown.
    """
    weights = speller()
    page.load("base.st", file_of(weights))
    page.add_adapter("lora.st", file_of(keyed(random_pairs(weights)), "f32"), alpha=8)
    page.add_state("state.st", file_of(random_state(), "f32"))
    page.go("Settings")
    page.page.get_by_label("System prompt").fill("Be brief.")
    page.set_number("Longest reply", 7)
    page.go("New chat")
    page.ask("First")
    reply = page.edit(0, "Second")
    page.wait_until_stored(reply)
    return reply


def exported_chats(page):
    chats = json.loads(page.download("Export all chats", "Import or export chats"))["chats"]
    for chat in chats:
        chat.pop("left", None)  # Earlier releases stored it, but did not export it.
    return chats


def upgrade_and_check(page, host, new_site, reply):  # noqa: F811
    """Reloads into this release, and looks for all that `fill_profile` stored."""
    chats = exported_chats(page)
    hashes = sorted(page.models.stored_hashes())
    host.folder = new_site
    page.page.reload()
    assert page.page.evaluate("fetch('app.js').then((script) => script.text())") == (
        new_site / "app.js"
    ).read_text(encoding="utf-8")

    expect(page.messages).to_have_text(["Second", reply])
    assert exported_chats(page) == chats
    page.button("Regenerate").click()
    expect(page.turns.last).to_contain_text("2 / 2")
    assert page.finished_reply() == reply
    assert len(reply) == 7
    prompt_tokens, cached_tokens = page.usage()
    assert prompt_tokens - cached_tokens == len("Assistant:")

    page.go("Settings")
    expect(page.page.get_by_label("System prompt")).to_have_value("Be brief.")
    page.models.expect_in_use("base.st")
    expect(page.models.current).to_contain_text("lora.stalpha 8")
    expect(page.models.current).to_contain_text("state.st")
    assert sorted(page.models.stored_hashes()) == hashes


@pytest.mark.parametrize("old_site", [FIRST_RELEASE], indirect=True)
def test_chats_settings_states_and_the_library(page, host, built_site):  # noqa: F811
    upgrade_and_check(page, host, built_site, fill_profile(page))


@pytest.mark.parametrize("old_site", [RELEASE_0_1_0], indirect=True)
def test_the_same_under_an_assistant_with_a_document_and_a_run(page, host, built_site):  # noqa: F811
    page.attach("notes.txt", b"Oolong")
    expect(page.page.get_by_text("6 tokens")).to_be_visible()
    page.ask("Hello")
    page.go("Tune")
    page.teach("Ahoy!", button="Choose a file…")
    page.begin_run(ENDLESS)
    steps = page.stop()
    result = page.downloaded()
    page.create("Pirate")
    upgrade_and_check(page, host, built_site, fill_profile(page))

    expect(page.chip).to_contain_text("Pirate")
    page.go("Hello")
    expect(page.turns.first).to_contain_text("notes.txt")
    page.button("Load the starter model").click()
    page.go("Settings")
    expect(page.page.get_by_label("System prompt")).to_have_value("")

    page.go("Tune")
    expect(page.status).to_have_text(f"Step {steps} of {ENDLESS:,} · Stopped")
    expect(page.start).to_contain_text("Tuned stateNone")
    assert page.downloaded() == result
    page.go_on(steps + 60)
    assert page.compare("Hello")[1] == "Ahoy!"
    page.use_in_chat()
    assert page.ask("Hello") == "Ahoy!"
    page.go("Tune")
    expect(page.result).to_contain_text("This result is in use.")


@pytest.mark.full
@pytest.mark.parametrize("old_site", [RELEASE_0_1_0], indirect=True)
def test_a_run_that_began_from_a_state_goes_on_from_under_its_result(page, host, built_site):  # noqa: F811
    page.load("base.st", file_of(speller()))
    page.add_state("state.st", file_of(random_state(), "f32"))
    page.go("Tune")
    page.teach("ahoy", button="Choose a file…")
    page.begin_run(ENDLESS)
    steps = page.stop()
    page.use_in_chat()

    host.folder = built_site
    page.page.reload()
    page.go("Tune")
    expect(page.result).to_contain_text("This result is in use.")
    expect(page.start).to_contain_text("Tuned statestate.st")
    page.go_on(steps + 2)
    expect(page.chip).to_contain_text("base.st + state.st")
