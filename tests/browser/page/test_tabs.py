"""Several tabs of the page on one model: sharing it, outliving its leader, and wanting another."""

from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.chat import ChatPage, chat_context
from tests.support.library import file_of, native_reply, speller
from tests.support.other_browsers import firefox, webkit
from tests.support.repeats import by_default
from tests.support.tabs import CUT_OFF, page_tabs, pythons_in, wait_until_no_python

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
OTHER_MODEL = file_of(speller(seed=1))
LORA = file_of(keyed(random_pairs(WEIGHTS)), "f32")
STATE = file_of({name: 8 * value for name, value in random_state().items()}, "f32")
PLAIN = native_reply(MODEL)
ADAPTED = native_reply(MODEL, lora=[{"source": LORA, "alpha": 8}])


@pytest.fixture
def open_tab(cpu_browser, site):
    with page_tabs(cpu_browser, site) as open_tab:
        yield open_tab


def hello(tab):
    tab.go("New chat")
    return tab.ask("Hello")


def expect_engine(tab, text):
    tab.models.show("diagnostics")
    expect(tab.page.get_by_role("definition").filter(has_text=text)).to_be_visible()


def pick_other_model(tab):
    tab.models.pick({"other.st": OTHER_MODEL})
    tab.models.answer("Load")
    expect(tab.models.dialog).to_contain_text("Another tab uses another model")


def test_two_tabs_chat_through_one_engine_and_one_goes_on_when_the_first_closes(open_tab):
    first = open_tab()
    first.load("base.st", MODEL)  # It runs from the picked file, and the second tab has the copy.
    second = open_tab()
    assert (hello(first), hello(second), pythons_in(second.page)) == (PLAIN, PLAIN, 0)
    expect_engine(first, "This tab holds it")
    expect_engine(second, "uses another tab")

    second.add_adapter("lora.st", LORA, 8)
    second.add_state("state.safetensors", STATE)
    expect(second.chip).to_contain_text("base.st + lora.st + state.safetensors")
    expect(first.chip).not_to_contain_text("+")
    assert (hello(first), pythons_in(second.page)) == (PLAIN, 0)

    expected = native_reply(MODEL, lora=[{"source": LORA, "alpha": 8}], state=STATE)
    second.go("New chat")
    second.page.evaluate("void cutOffAfter(5)")
    second.send("Hello")
    expect(second.reply).to_have_text(expected[:5])
    first.page.close()
    assert second.finished_reply() == expected
    expect_engine(second, "This tab holds it")


def test_a_tab_that_wants_another_model_asks_and_can_switch_all_tabs(open_tab):
    first = open_tab()
    first.load("base.st", MODEL)
    second = open_tab()
    assert hello(second) == PLAIN

    pick_other_model(first)
    expect(first.models.dialog).to_contain_text("about 180 MB more memory")
    first.expect_accessible()
    first.models.answer("Switch all tabs")
    expect(second.page.get_by_text("switched all tabs to “other.st”")).to_be_visible()
    expect(second.chip).to_contain_text("other.st")
    expect(second.reply).to_have_text(PLAIN)
    assert hello(second) == native_reply(OTHER_MODEL)
    wait_until_no_python(second.page)


@pytest.mark.full
def test_cancelling_changes_nothing_and_loading_both_changes_one_tab(open_tab):
    first = open_tab()
    first.load("base.st", MODEL)
    second = open_tab()
    pick_other_model(first)
    first.models.answer("Cancel")
    assert hello(first) == PLAIN

    pick_other_model(first)
    first.models.answer("Load both")
    first.models.expect_in_use("other.st")
    assert (hello(first), hello(second)) == (native_reply(OTHER_MODEL), PLAIN)


@pytest.mark.full
def test_switching_all_tabs_says_that_it_stops_a_run_and_takes_the_back_end_along(open_tab, site):
    first = open_tab()
    lock = f"rwkv-web.tuning {urlparse(site.url).path}"  # which a run holds
    first.page.evaluate(
        "name => { navigator.locks.request(name, () => new Promise(() => {})) }", lock
    )
    first.load("base.st", MODEL)
    second = ChatPage(first.page.context.new_page(), f"{site.url}?backend=cpu")
    dialog = second.page.get_by_role("dialog")
    expect(dialog).to_contain_text("switch them all to “base.st · CPU”")
    expect(dialog).to_contain_text("stops the tuning run in another tab")
    second.button("Switch all tabs").click()
    expect(first.page.get_by_text("switched all tabs")).to_be_visible()
    assert "backend=cpu" in first.page.url
    assert hello(first) == hello(second) == PLAIN
    wait_until_no_python(first.page)


@pytest.mark.full
def test_a_tab_stops_merging_its_lora_so_that_another_can_have_the_base(open_tab):
    first = open_tab()
    first.load("base.st", MODEL)
    first.add_adapter("lora.st", LORA, 8)
    second = open_tab()
    assert hello(second) == ADAPTED

    second.models.show()
    second.button("Stop using lora.st", second.models.current).click()
    expect(second.chip).not_to_contain_text("lora.st")
    assert (hello(first), hello(second)) == (ADAPTED, PLAIN)
    expect(first.chip).to_contain_text("base.st + lora.st")
    assert pythons_in(first.page) + pythons_in(second.page) == 1


@pytest.mark.full
def test_other_tabs_get_their_model_back_if_a_switch_fails(open_tab):
    first = open_tab()
    first.load("base.st", MODEL)
    second = open_tab()
    not_finite = speller(seed=1)
    not_finite["blocks.1.att.key.weight"][0, 0] = float("nan")
    first.models.pick({"broken.st": file_of(not_finite)})
    first.models.answer("Load")
    first.models.answer("Switch all tabs")
    expect(first.models.alert).to_contain_text("broken.st")
    assert hello(first) == hello(second) == PLAIN
    expect(second.chip).to_contain_text("base.st")


@pytest.mark.full
def test_tabs_of_a_restored_window_end_with_one_engine(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        tabs = [ChatPage(context.new_page(), site.url) for _ in range(3)]
        assert {tab.ask("Hi") for tab in tabs} == {"Hello! What is your name?"}
        while sum(pythons_in(tab.page) for tab in tabs) > 1:
            tabs[0].page.wait_for_timeout(50)


@pytest.mark.full
def test_a_new_tab_that_would_open_another_model_asks_in_chinese_and_can_follow(open_tab, site):
    first = open_tab()
    first.load("base.st", MODEL)
    page = first.page.context.new_page()
    page.add_init_script("Object.defineProperty(navigator, 'languages', { value: ['zh-CN'] })")
    first.page.evaluate("""() => {
      const key = Object.keys(localStorage).find((key) => key.includes("last-setup"));
      const stored = JSON.parse(localStorage[key]);
      stored.value.setup.quant = "int8";
      localStorage[key] = JSON.stringify(stored);
    }""")
    second = ChatPage(page, site.url)
    expect(page.get_by_role("dialog")).to_contain_text("切换到“base.st (int8)")
    second.button("取消", page.get_by_role("dialog")).click()
    second.wait_until_ready()
    expect(second.chip).not_to_contain_text("int8")
    assert pythons_in(page) == 0


def check_that_a_reply_outlives_the_first_tab(tab, site, backend, opens="tab"):
    url = f"{site.url}?backend={backend}"
    driver = tab.driver
    tab.goto(url)
    assert tab.ask("Hi") == "Hello! What is your name?"
    first = driver.current_window_handle
    driver.switch_to.new_window(opens)
    second = driver.current_window_handle
    tab.goto(f"{url}#/diagnostics")
    tab.find("//dd[contains(., 'uses another tab')]")

    tab.show("")
    driver.execute_script(f"{CUT_OFF}; cutOffAfter(7)")
    tab.find("[aria-label=Message]").send_keys("My name is Ada.")
    tab.find("button[aria-label=Send]").click()
    tab.find("//*[@data-role='assistant' and @aria-busy='true' and contains(., 'Nice')]")
    driver.switch_to.window(first)
    driver.close()
    driver.switch_to.window(second)
    assert tab.find("[data-role=assistant][aria-busy=false]").text == "Nice to meet you, Ada."
    assert (tab.ask("What is my name?"), tab.backend()) == ("Your name is Ada.", backend)


@pytest.mark.parametrize("backend", by_default(["cpu"], among=["cpu", "webgpu"]))
def test_in_firefox_a_reply_goes_on_when_the_first_tab_closes(site, backend):
    with firefox(webgpu=backend == "webgpu") as tab:
        check_that_a_reply_outlives_the_first_tab(tab, site, backend)


@pytest.mark.full
def test_in_webkit_a_reply_goes_on_when_the_first_tab_closes(site, tmp_path):
    with webkit(tmp_path) as tab:
        # WebKit would hide a second tab, and not draw its reply.
        check_that_a_reply_outlives_the_first_tab(tab, site, "cpu", opens="window")
