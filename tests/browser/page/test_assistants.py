"""Assistants: making, switching, exporting, importing and publishing them."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.page.test_models import HOLD_READS
from tests.browser.page.test_offline import BUILD
from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.browser import ROOT
from tests.support.chat import AssistantsPage, ChatPage, chat_context
from tests.support.library import file_of, native_reply, sha256, speller

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
PAIRS = random_pairs(WEIGHTS)
STATE = file_of({name: 8 * value for name, value in random_state().items()}, "f32")
GREETING = "Hello! What is your name?"
# The names of the calls that the page makes of its worker.
RECORD_CALLS = """
const { postMessage } = Worker.prototype;
globalThis.calls = [];
Worker.prototype.postMessage = function (message, transfer) {
  calls.push(message?.method);
  return postMessage.call(this, message, transfer);
};"""

FAIL_READS = """() => {
  const { arrayBuffer } = Blob.prototype;
  Blob.prototype.arrayBuffer = () => Promise.reject(new DOMException("", "NotReadableError"));
  globalThis.restoreReads = () => void (Blob.prototype.arrayBuffer = arrayBuffer);
}"""


@pytest.fixture
def page(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        context.add_init_script(RECORD_CALLS)
        yield AssistantsPage(context.new_page(), site.url)


def test_chats_keep_to_their_assistants_and_shared_weights_are_not_loaded_again(page):
    expect(page.picker).to_have_count(0)
    expect(page.page.get_by_role("link", name="Assistants")).to_have_count(0)
    assert page.ask("Hi") == GREETING

    page.create("Plain")
    page.load("base.st", MODEL)
    page.create("Pirate")
    page.add_state("state.safetensors", STATE)
    page.go("Settings")
    expect(page.page.get_by_text("of the assistant “Pirate”")).to_be_visible()
    page.set_number("Longest reply", 9)
    plain = native_reply(MODEL)
    pirate = native_reply(MODEL, state=STATE)[:9]
    assert plain[:9] != pirate

    page.page.evaluate("calls.length = 0")
    assert page.begin("Plain", "Hello") == plain
    assert page.begin("Pirate", "Hello") == pirate
    for expected in (plain, pirate):  # each in turn moves to the top of the list
        page.titles.nth(1).click()
        expect(page.reply).to_have_text(expected)
        page.button("Regenerate").click()
        expect(page.turns.last).to_contain_text("2 / 2")
        assert page.finished_reply() == expected and page.usage()[1] > 0
    assert "load" not in page.page.evaluate("calls")

    page.page.reload()
    page.wait_until_ready().titles.filter(has_text="Hi").click()
    expect(page.page.get_by_text("with “Default”, which needs the starter")).to_be_visible()
    page.input.fill("My name is Ada.")
    expect(page.button("Send")).to_be_disabled()
    page.expect_accessible()
    page.button("Load the starter model").click()
    assert page.ask("My name is Ada.") == "Nice to meet you, Ada."

    page.go("Assistants")
    page.choose("Delete", "More about Pirate")
    expect(page.button("Use Pirate")).to_have_count(0)
    page.button("Undo").click()
    page.button("Use Pirate").click()
    expect(page.chip).to_contain_text("Pirate")
    page.expect_accessible()
    assert page.begin("Pirate", "Hello") == pirate and not page.errors


def test_assistants_with_different_loras_on_one_base_switch_without_a_load(page):
    page.load("base.st", MODEL)
    expected = {"Default": native_reply(MODEL)}
    for name, seed in [("Poet", 1), ("Pirate", 2)]:
        pairs = random_pairs(WEIGHTS, seed=seed)
        page.create(name)
        page.add_adapter("lora.st", file_of(keyed(pairs), "f32"), alpha=64)  # replaces its namesake
        expected[name] = native_reply(file_of(merged(WEIGHTS, pairs, 64), "f32"))
    assert len(set(expected.values())) == 3

    for is_reloaded in (False, True):
        if is_reloaded:
            page.page.reload()
            page.wait_until_ready()
        page.page.evaluate("calls.length = 0")
        for name in ("Pirate", "Default", "Poet"):
            assert page.begin(name, "Hello") == expected[name]
        assert not {"load", "setLora"} & set(page.page.evaluate("calls"))
    assert not page.errors


@pytest.mark.full
def test_an_export_is_imported_elsewhere_and_published(page, cpu_browser, site, tmp_path):
    page.load("base.st", MODEL)
    page.create("海盗 <b>")
    page.add_adapter("lora.st", file_of(keyed(PAIRS), "f32"), alpha=8)
    page.add_state("state.safetensors", STATE)
    whole = native_reply(file_of(merged(WEIGHTS, PAIRS, 8), "f32"), state=STATE)
    page.go("Settings")
    stop = whole[5:8]
    page.page.get_by_label("Stop texts").fill(stop)
    expected = whole[: whole.index(stop)]
    page.go("Assistants")
    text = page.download("Export", "More about 海盗 <b>")
    assert json.loads(text)["model"]["files"][0]["sha256"] == sha256(MODEL)

    with chat_context(cpu_browser) as context:
        other = AssistantsPage(context.new_page(), site.url)
        for data, words in [(text[:-9], "cut off"), (text, "needs the model base.st")]:
            other.models.drop("a.json", data.encode("utf-8-sig"))
            expect(other.page.get_by_text(words)).to_be_visible()
        other.load("renamed.st", MODEL)
        other.models.drop("a.json", text.replace("\n", "\r\n").encode())
        other.button("Use 海盗 <b>").click()
        expect(other.chip).to_contain_text("海盗 <b>")
        assert other.begin("海盗 <b>", "Hello") == expected

        (tmp_path / "a.json").write_text(text, "utf-8")
        (tmp_path / "base.st").write_bytes(MODEL)
        command = [
            sys.executable,
            "-c",
            BUILD,
            site.folder,
            "build",
            "out",
            "--assistant",
            "a.json",
        ]
        subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "py")}, check=True)
        published = ChatPage(other.page, f"{site.publish(tmp_path / 'out')}/").wait_until_ready()
        expect(published.page).to_have_title("海盗 <b>")
        assert published.ask("Hello") == expected


@pytest.mark.full
def test_a_tuned_result_becomes_an_assistant_and_leaves_the_default_alone(page):
    page.go("Tune")
    row = json.dumps({"query": "Hello!", "response": "Ahoy!"})
    with page.page.expect_file_chooser() as chooser:
        page.button("Choose files…").click()
    chooser.value.set_files({"name": "sailor.jsonl", "mimeType": "", "buffer": row.encode()})
    page.button("Start tuning").click()
    page.button("Make it an assistant").click()
    page.button("Save").click()
    expect(page.picker.locator(":checked")).to_have_text("sailor")
    assert page.ask("Hello!") == "Ahoy!"
    page.ask("Hi")
    page.page.reload()  # Its state is now the engine's own, and no longer each request's.
    expect(page.messages).to_have_count(4)
    page.ask("Hey")
    assert page.usage()[1] > len("User: Hello!\n\nAssistant: Ahoy!")
    assert page.begin("Default", "Hello!") == GREETING

    page.go("Models")
    page.page.get_by_role("button", name="More about sailor").click()
    page.button("Delete", page.models.library).click()
    expect(page.models.dialog).to_contain_text("The assistant “sailor” uses it")
    page.models.answer("Delete")
    page.go("Assistants")
    page.button("Use sailor").click()
    page.button("Use it without").click()
    expect(page.chip).to_contain_text("sailor")


def test_a_switch_that_is_slow_or_fails_mixes_no_assistants_up(page):
    page.create("Other")
    page.load("base.st", MODEL)
    page.go("New chat")
    page.picker.select_option(label="Default")
    expect(page.chip).to_contain_text("Starter model")

    page.page.workers[0].evaluate(FAIL_READS)
    page.picker.select_option(label="Other")
    expect(page.models.alert).to_contain_text("Could not load base.st")
    expect(page.picker).to_have_value("")
    page.page.workers[0].evaluate("restoreReads()")
    page.page.workers[0].evaluate(HOLD_READS)
    page.button("Try again").click()
    page.send("Hello")
    page.page.workers[0].evaluate("release()")
    assert page.finished_reply() == native_reply(MODEL)
    expect(page.turns.last).to_contain_text("Other · base.st")
    assert page.begin("Default", "Hello!") == GREETING
