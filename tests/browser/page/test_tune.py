"""The Tune view, from choosing examples to chatting with the result."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.chat import chat_context, conversation
from tests.support.examples import binidx
from tests.support.library import drop_on, native_reply
from tests.support.tune import ENDLESS, SLOW, TunePage

OLD = "Hello! What is your name?"
NEW = "Ahoy! Welcome aboard."
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.mark.parametrize(
    ("launched", "backend"),
    [("cpu_browser", "cpu"), pytest.param("browser", "webgpu", marks=pytest.mark.full)],
)
def test_the_sample_teaches_a_reply_that_outlasts_a_reload(request, site, launched, backend):
    with chat_context(request.getfixturevalue(launched)) as context:
        tune = TunePage(context.new_page(), f"{site.url}?backend={backend}#/tune")
        tune.button("Try the sample").click()
        expect(tune.examples.locator("pre")).to_contain_text("User: Hello!", timeout=SLOW)
        expect(tune.examples.locator("mark")).to_contain_text(NEW)
        expect(tune.examples.locator("mark")).not_to_contain_text("Hello")
        expect(tune.training).to_contain_text(re.compile(r"About \d.*Memory\d"), timeout=SLOW)
        if backend == "webgpu":  # The default of four takes a software adapter several minutes.
            tune.page.get_by_text("More options").click()
            tune.set_number("Batch", 1)
            expect(tune.training).to_contain_text("100 steps of 1", timeout=SLOW)
        tune.button("Start tuning").click()
        expect(tune.status).to_contain_text("Finished", timeout=SLOW)
        expect(tune.training.get_by_role("figure")).to_contain_text("Held-out loss 0")
        assert tune.compare() == [OLD, NEW]

        tune.button("Use in chat").click()
        expect(tune.page.get_by_text("is in use")).to_be_visible()
        assert tune.ask("Hello!") == NEW
        tune.page.goto(f"{site.url}?backend={backend}#/")
        tune.page.reload()
        assert tune.ask("Hello!") == NEW
        expect(tune.page.locator("html")).to_have_attribute("data-backend", backend)
        assert not tune.errors


@pytest.fixture(scope="module")
def phone(cpu_browser, site):
    with chat_context(cpu_browser, color_scheme="dark", **PHONE) as context:
        yield TunePage(context.new_page(), f"{site.url}#/tune")


def test_a_file_is_shown_as_it_will_be_read_and_a_bad_row_is_named(phone, tmp_path):
    rows = [json.dumps({"query": "<b>Hi</b>", "response": "Yes. " * count}) for count in (1, 400)]
    (tmp_path / "bad.jsonl").write_text(f"{rows[0]}\n\n{rows[1][:-1]}\n")
    phone.choose_examples(tmp_path / "bad.jsonl")
    expect(phone.examples.get_by_role("alert")).to_contain_text(re.compile("line 3", re.I))
    expect(phone.button("Start tuning")).to_be_disabled()

    drop_on(phone.examples, "Good.JSONL", "\r\n".join(rows).encode("utf-8-sig"))
    expect(phone.examples).to_contain_text("1 example cut to the length limit")
    expect(phone.examples.locator("pre")).to_contain_text("User: <b>Hi</b>")
    phone.button("Next example").click()
    expect(phone.examples).to_contain_text("2 / 2 · cut")
    expect(phone.button("Start tuning")).to_be_enabled()
    phone.expect_no_sideways_scrolling()


def test_a_folder_of_texts_and_binidx(phone, tmp_path):
    folder = tmp_path / "tales"
    (folder / "drafts").mkdir(parents=True)
    for name, text in {"1.txt": "One", "2.txt": "Two", "drafts/3.txt": "Three"}.items():
        (folder / name).write_text(text)
    phone.choose_examples(folder, "Choose a folder…")
    expect(phone.examples.get_by_role("status")).to_contain_text("tales · 2 files 2 examples")
    expect(phone.examples.locator("mark")).to_have_text("ne␃")

    pair = [tmp_path / "d.bin", tmp_path / "d.idx"]
    for path, data in zip(pair, binidx([b"Ahoy\0"]), strict=True):
        path.write_bytes(data)
    phone.choose_examples(pair[0])
    expect(phone.examples.get_by_role("alert")).to_contain_text("d.idx")
    phone.choose_examples(pair)
    expect(phone.examples.locator("mark")).to_have_text("hoy␃")
    expect(phone.button("Start tuning")).to_be_enabled()
    phone.expect_no_sideways_scrolling()


def test_a_run_that_only_got_worse_offers_no_result(phone):
    drop_on(
        phone.examples, "known.jsonl", json.dumps({"query": "Hello!", "response": OLD}).encode()
    )
    expect(phone.examples.locator("mark")).to_contain_text(OLD)
    phone.page.get_by_label("Method").select_option("lora")
    phone.page.get_by_text("More options").click()
    phone.set_number(re.compile("^Steps"), 3)
    phone.set_number(re.compile("^Learning rate"), 30)
    expect(phone.training).to_contain_text("3 steps of 1")
    phone.button("Start tuning").click()
    expect(phone.status).to_have_text("Step 3 of 3 · No better than before")
    expect(phone.training.get_by_role("alert")).to_contain_text("a lower “Learning rate”")
    expect(phone.button("Download")).to_have_count(0)
    expect(phone.button("Go on")).to_be_disabled()
    phone.button("Start over").click()
    phone.set_number(re.compile("^Learning rate"), "")
    phone.page.get_by_text("More options").click()
    phone.dismiss()


def test_a_lora_from_a_chat_stops_goes_on_and_is_kept(phone, site):
    page = phone.page
    phone.button("Open the menu").click()
    phone.import_chat(conversation("Hello", "Good day."))
    page.goto(f"{site.url}#/tune")
    phone.button("Choose chats…").click()
    page.get_by_role("checkbox", name=re.compile("^Hello Good day. 1 reply · ")).check()
    phone.button("Use these chats").click()
    page.get_by_label("Method").select_option("lora")
    phone.begin_run(ENDLESS)
    for part in (phone.status, phone.button("Stop"), phone.training.get_by_role("figure")):
        expect(part).to_be_in_viewport(ratio=1)

    phone.go_on(phone.stop() + 40)
    expect(phone.button("Use in chat")).to_be_in_viewport(ratio=1)
    assert phone.compare() == [OLD, "Good day."]
    assert phone.compare() == [OLD, "Good day."]  # So the adapter came off again.
    assert native_reply(None, lora=[{"source": phone.downloaded()}]) == "Good day."
    phone.button("Keep").click()
    expect(phone.button("Kept under Models")).to_be_visible()
    phone.expect_accessible()
    phone.expect_no_sideways_scrolling()

    phone.button("Start over").click()
    expect(phone.button("Download")).to_have_count(0)
    phone.button("Undo").click()
    expect(phone.button("Download")).to_be_visible()
    assert not phone.errors
