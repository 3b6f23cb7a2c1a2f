"""What a tab of the page is doing when its leader goes, and a site that cannot share."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, random_pairs
from tests.support.browser import QUIET_FLAGS
from tests.support.chat import AssistantsPage
from tests.support.library import file_of, native_reply, speller
from tests.support.tabs import cut_off, page_tabs, pythons_in

pytestmark = pytest.mark.full

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
LORA = file_of(keyed(random_pairs(WEIGHTS)), "f32")
OLD = "Hello! What is your name?"
NEW = "Good day."


@pytest.fixture
def open_tab(cpu_browser, site):
    with page_tabs(cpu_browser, site) as open_tab:
        yield open_tab


def test_a_run_and_its_comparison_go_on_and_the_result_is_one_tabs_own(open_tab):
    first, second = open_tab(), open_tab("tune")
    second.teach(NEW)
    second.page.get_by_label("Method").select_option("lora")
    with cut_off(second.page, 5):
        second.begin_run(45)
    first.page.close()
    second.expect_finished(45)

    third = open_tab("tune")
    third.use_in_chat()
    second.go("New chat")
    assert (third.ask("Hello"), second.ask("Hello"), pythons_in(third.page)) == (NEW, OLD, 0)
    expect(third.chip).to_contain_text("Starter model + reply-")
    expect(second.chip).not_to_contain_text("+")

    third.go("Tune")
    third.result.get_by_label("Prompt").fill("Hello")
    with cut_off(third.page, 5):
        third.button("Compare").click()
    second.page.close()
    expect(third.page.get_by_label("Tuned model")).to_have_text(NEW)
    expect(third.page.get_by_label("Base model")).to_have_text(OLD)


def test_several_replies_go_on_side_by_side(open_tab):
    first, second = open_tab(), open_tab("settings")
    second.set_number("Seed", 1)
    second.go("New chat")
    second.set_reply_count(3)
    second.input.fill("My name is Ada.")
    with cut_off(second.page, 8):
        second.button("Send").click()
    first.page.close()
    assert second.finished_comparison() == ["Nice to meet you, Ada."] * 3


def test_a_run_on_pairs_goes_on(open_tab):
    first, second = open_tab(), open_tab("tune")
    chosen = "I am only a demonstration."
    rows = [
        {
            "prompt": [{"role": "user", "content": f"I am {word}"}],
            "chosen": [{"role": "assistant", "content": chosen}],
            "rejected": [{"role": "assistant", "content": f"Nice to meet you, {word}."}],
        }
        for word in ["busy", "scared", "cold", "great", "tidy", "new", "ready", "sorry", "good"]
    ]
    data = "\n".join(map(json.dumps, rows)).encode()
    second.choose_examples({"name": "pairs.jsonl", "mimeType": "", "buffer": data})
    with cut_off(second.page, 3):
        second.begin_run(10)
    first.page.close()
    second.expect_finished(10)
    second.use_in_chat()
    assert second.ask("I am busy") == chosen


@pytest.mark.parametrize("deleted", ["base.st", "lora.st"])
def test_deleting_what_another_tab_uses_warns_and_that_tab_names_the_file(open_tab, deleted):
    first = open_tab()
    first.load("base.st", MODEL)
    picker = open_tab()
    picker.add_adapter("lora.st", LORA, 8)
    picker.page.close()
    second = open_tab()  # It has only the library's copies.
    expect(second.chip).to_contain_text("base.st + lora.st")

    first.models.show()
    first.models.choose_from_menu(deleted, "Delete")
    expect(first.models.dialog).to_contain_text("Another tab uses it")
    first.models.answer("Delete")
    if deleted == "base.st":
        first.models.answer("Load both")
    expect(first.button(f"More about {deleted}")).to_have_count(0)
    assert second.ask("Hello") == native_reply(MODEL, lora=[{"source": LORA, "alpha": 8}])

    first.page.close()
    expect(second.models.alert).to_contain_text(deleted)
    expect(second.chip).to_have_text("No model")
    second.button("Use the starter model").click()
    second.go("New chat")
    assert second.ask("Hello") == OLD


def test_a_tab_whose_python_cannot_start_says_so_at_once_and_can_try_again(open_tab):
    first, second = open_tab(), open_tab()
    second.page.context.route("**/rwkv-web-worker.js", lambda route: route.abort(), times=1)
    first.page.close()
    expect(second.chip).to_have_text("No model")
    second.button("Try again").click()
    assert second.ask("Hello") == OLD


def test_on_plain_http_the_page_works_without_locks(browser_type, browser_type_launch_args, site):
    flags = [*QUIET_FLAGS, "--host-resolver-rules=MAP plain.test 127.0.0.1", "--no-proxy-server"]
    handler = partial(SimpleHTTPRequestHandler, directory=site.folder)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        browser_type.launch(**{**browser_type_launch_args, "args": flags}) as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            tab = AssistantsPage(browser.new_page(), f"http://plain.test:{server.server_port}/")
            assert not tab.page.evaluate("'locks' in navigator || 'subtle' in crypto")
            tab.models.pick({"base.st": MODEL})
            tab.models.answer("Load")
            tab.models.expect_in_use("base.st")
            tab.go("New chat")
            assert (tab.ask("Hello"), tab.errors) == (native_reply(MODEL), [])
        finally:
            server.shutdown()
