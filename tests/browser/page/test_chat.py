"""Chatting with the starter model. Its tokens are bytes, so prompt sizes can be worked out."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context, conversation
from tests.support.library import Models, file_of
from tests.support.samples import starter_weights

NICE = "Nice to meet you, Ada."

COUNT_STATES = """new Promise((resolve) => {
  indexedDB.open("rwkv-web-chats").onsuccess = ({ target: { result } }) => {
    const count = result.transaction("states").objectStore("states").count();
    count.onsuccess = () => resolve(count.result);
  };
})"""


@pytest.fixture(scope="module")
def shared(cpu_browser, site):
    with chat_context(cpu_browser, color_scheme="dark") as context:
        yield ChatPage(context.new_page(), site.url).wait_until_ready()


@pytest.fixture
def chat(shared):
    shared.go("New chat")
    yield shared
    shared.go("Settings")
    shared.page.get_by_label("Preset").select_option("model")
    shared.set_number("Longest reply", "")
    assert not shared.errors


def start_an_endless_reply(chat, question):
    """Continues "Nice" after two letters, with a reward for repeating: "Niccccc…" until stopped."""
    chat.go("Settings")
    chat.set_number("Longest reply", 3)
    chat.go("New chat")
    chat.ask(question)
    chat.go("Settings")
    chat.set_number("Presence penalty", -100)
    chat.set_number("Longest reply", 1_000_000)
    chat.page.go_back()
    chat.button("Continue").click()


def history_size(*texts):
    return sum(len(f"{m['role']}: {m['content']}\n\n") for m in conversation(*texts))


@pytest.mark.parametrize(
    ("launched", "query", "backend", "badge"),
    [
        ("browser", "?backend=webgpu", "webgpu", "WebGPU"),
        pytest.param("cpu_browser", "", "cpu", "CPU", marks=pytest.mark.full),
    ],
    ids=["webgpu", "no-adapter"],
)
def test_a_first_visit_holds_a_two_turn_chat(request, site, launched, query, backend, badge):
    with chat_context(request.getfixturevalue(launched)) as context:
        held, asked = [], []
        context.route("**/rwkv-web-worker.js", lambda route: held.append(route))
        context.on("request", lambda request: asked.append(request.url))
        chat = ChatPage(context.new_page(), site.url + query)
        page = chat.page

        # Python cannot have started, and the page already takes a message and a draft.
        chat.send("My name is Ada.")
        expect(chat.reply).to_have_attribute("aria-busy", "true")
        expect(page.get_by_text("Waiting for the model")).to_be_visible()
        chat.input.fill("What is my name?")
        held[0].continue_()

        assert chat.finished_reply() == NICE
        chat.input.press("Enter")
        expect(chat.reply).to_have_text("Your name is Ada.")
        expect(page.get_by_role("status").last).to_have_text("Your name is Ada.")
        expect(page.locator("html")).to_have_attribute("data-backend", backend)
        expect(page.get_by_role("button", name=f"Starter model {badge}")).to_be_visible()
        expect(chat.turns.last).to_contain_text(re.compile(r"\d tokens/s"))
        expect(page.get_by_text("The starter model only greets you")).to_be_visible()
        expect(page.get_by_text("Running on the CPU")).to_have_count(int(backend == "cpu"))

        chat.go("Diagnostics")
        chat.button("Copy the report").click()
        expect(chat.button("Copied")).to_be_visible()
        report = json.loads(chat.clipboard())
        assert report["model"]["backend"] == backend
        assert "My name" not in chat.clipboard()
        if backend == "webgpu":
            assert report["adapter"]["limits"]["maxBufferSize"] >= 2**28
            expect(page.get_by_role("definition").last).to_have_text("Passed")
        else:
            expect(page.get_by_text("because the browser offers no GPU")).to_be_visible()
        assert [url for url in asked if not url.startswith(site.url)] == []
        assert not chat.errors


def test_the_empty_chat_says_what_the_starter_is(chat):
    expect(chat.page.get_by_text("This is the starter model, a 1 MB demonstration")).to_be_visible()
    chat.expect_accessible()
    chat.button("My name is Ada.").click()
    assert chat.finished_reply() == NICE
    chat.button("Copy", chat.turns.last).click()
    expect(chat.button("Copied")).to_be_visible()
    assert chat.clipboard() == NICE


def test_the_page_says_that_it_runs_on_the_cpu_and_why(chat):
    expect(chat.page.get_by_text("Running on the CPU")).to_be_visible()
    chat.page.get_by_role("link", name="Why?").click()
    expect(chat.page.get_by_text("because the browser offers no GPU")).to_be_visible()


def test_stop_keeps_the_text_and_the_next_answer_is_whole(chat):
    start_an_endless_reply(chat, "My name is Ada.")
    expect(chat.reply).to_contain_text("Niccccc")
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    chat.button("Stop").click()
    stopped = chat.finished_reply()
    expect(chat.turns.last).to_contain_text("Stopped")

    chat.go("Settings")
    chat.page.get_by_label("Preset").select_option("model")
    chat.page.go_back()
    chat.input.press("Escape")  # Stop, while idle.
    chat.button("Regenerate").click()
    expect(chat.turns.last).to_contain_text("2 / 2")
    assert chat.finished_reply() == NICE
    assert chat.ask("What is my name?") == "Your name is Ada."
    chat.button("Previous version").click()
    expect(chat.messages).to_have_text(["My name is Ada.", stopped])


def test_a_reply_at_the_length_limit_can_be_continued(chat):
    chat.go("Settings")
    chat.set_number("Longest reply", 20)
    chat.go("New chat")
    assert chat.ask("My name is Ada.") == NICE[:19]  # The first token is a space.
    expect(chat.turns.last).to_contain_text("Reached the length limit")
    chat.button("Continue").click()
    expect(chat.reply).to_have_text(NICE)
    chat.finished_reply()
    expect(chat.button("Continue")).to_have_count(0)


def test_reopening_editing_and_branching_restore_stored_states(chat):
    texts = []
    for question in ["My name is Bruno.", "Hello!", "What is my name?"]:
        texts += [question, chat.ask(question)]
    chat.page.reload()  # From here on, the engine has only the states that the page gives it.

    expect(chat.messages).to_have_text(texts)
    greeting = chat.ask("Hi")
    assert chat.usage()[1] == history_size(*texts[:5])

    assert chat.edit(2, "My name is Cleo.") == "Nice to meet you, Cleo."
    edited = [*texts[:2], "My name is Cleo."]
    assert chat.usage() == [history_size(*edited) + len("Assistant:"), history_size(texts[0])]
    expect(chat.turns.nth(2)).to_contain_text("2 / 2")

    chat.button("Previous version").click()
    expect(chat.messages).to_have_text([*texts, "Hi", greeting])
    chat.button("Regenerate", chat.turns.nth(3)).click()
    expect(chat.messages).to_have_count(4)
    chat.finished_reply()
    assert chat.usage()[1] == history_size(*texts[:3])


def test_a_state_serves_only_the_weights_that_made_it(chat):
    chat.ask("My name is Gus.")
    for quant, cached in [("int8", 0), ("none", history_size("My name is Gus."))]:
        chat.go("Models")
        chat.page.get_by_label("Quantisation").select_option(quant)
        chat.button("Apply").click()
        chat.page.go_back()
        assert chat.ask("What is my name?") == "Your name is Gus."
        assert chat.usage()[1] == cached


def test_stored_states_stay_under_their_limit(chat):
    in_use = chat.page.get_by_text("MB in use")
    chat.go("Settings")
    chat.set_number("Limit, in MB", 0.25)  # Room for two of the starter's states, of 102 kB each.
    chat.go("New chat")
    for question in ["My name is Dara.", "Hello!", "Hi"]:
        chat.ask(question)
    assert chat.page.evaluate(COUNT_STATES) == 2
    chat.go("Settings")
    expect(in_use).to_have_text("0.2 MB in use")
    chat.button("Delete stored states").click()
    expect(in_use).to_have_text("0 MB in use")
    chat.set_number("Limit, in MB", 500)


def test_thoughts_are_folded_and_left_out_of_the_history(chat):
    expect(chat.page.get_by_label("Thinking")).to_have_count(0)  # The starter cannot think.
    models = Models(chat.page)
    models.pick({"g1.st": file_of(starter_weights())})
    models.answer("Load")
    models.expect_in_use("g1.st")
    history = conversation("My name is Ada.", NICE)
    history[1]["reasoning_content"] = "She gave her name."
    chat.import_chat(history)
    expect(chat.page.get_by_text("She gave her name.")).to_be_hidden()
    chat.page.get_by_text("Thoughts").click()
    expect(chat.page.get_by_text("She gave her name.")).to_be_visible()
    chat.go("Settings")
    chat.set_number("Longest reply", 8)
    chat.page.go_back()

    size = history_size("My name is Ada.", NICE, "Hello!")
    chat.ask("Hello!")
    assert chat.usage()[0] == size + len("Assistant:")
    for version, (mode, prefix) in enumerate([("quick", "<think></think"), ("full", "<think")], 2):
        chat.page.get_by_label("Thinking").select_option(mode)
        chat.button("Regenerate").last.click()
        expect(chat.turns.last).to_contain_text(f"{version} / {version}")
        assert chat.usage()[0] == size + len(f"Assistant: {prefix}")
        expect(chat.reply.get_by_text("Thoughts")).to_have_count(int(mode == "full"))
    models.show()
    models.button("Use Starter model").click()
    models.expect_in_use("Starter model")
    chat.go("New chat")
    assert chat.ask("Hello!").startswith("Hello!")  # The choice to think does not reach it.


def test_settings_follow_the_model_until_they_are_changed(chat):
    page = chat.page
    chat.go("Settings")
    temperature = page.get_by_role("spinbutton", name="Temperature")
    expect(temperature).to_have_value("0")
    page.get_by_label("Preset").select_option("creative")
    expect(temperature).to_have_value("0.6")
    chat.set_number("Temperature", 11)
    expect(page.get_by_text("Not saved. Give a number from 0 to 10.")).to_be_visible()
    expect(page.get_by_label("Preset")).to_have_value("creative")
    page.get_by_role("slider", name="Temperature").fill("1.5")
    expect(temperature).to_have_value("1.5")
    expect(page.get_by_label("Preset")).to_have_value("custom")
    chat.set_number("Temperature", 11)
    page.get_by_label("Preset").select_option("model")
    expect(temperature).to_have_value("0")

    chat.set_number("Longest reply", 4)
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Chat template").select_option("instruction")
    chat.go("New chat")
    chat.ask("Hi")
    assert chat.usage()[0] == len("Instruction: Be brief.\n\nInput: Hi\n\nResponse:")

    chat.go("Settings")
    page.get_by_label("System prompt").fill("")
    page.get_by_label("Chat template").select_option(label="Model’s default")  # noqa: RUF001
    page.go_back()
    chat.choose("System prompt")
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_have_value("Be brief.")
    page.get_by_role("dialog").get_by_role("textbox").fill("Be kind.")
    chat.button("Save").click()
    chat.edit(0, "Hey")
    assert chat.usage()[0] == len("System: Be kind.\n\nUser: Hey\n\nAssistant:")


def test_stop_texts_end_chats_and_completions_until_a_reset(chat):
    page = chat.page
    chat.go("Settings")
    page.get_by_label("Stop texts").fill("\n\\n\n meet\n")
    chat.go("New chat")
    assert chat.ask("My name is Ada.") == "Nice to"
    chat.go("Completion")
    page.get_by_label("Text to complete").fill("User: Hi\n\nAssistant:")
    chat.button("Complete").dblclick(delay=50)
    result = page.get_by_role("region", name="Result")
    expect(result).to_contain_text("The text has ended.")
    assert result.get_by_role("paragraph").first.text_content().endswith("your name?")
    page.get_by_label("Show probabilities").check()
    expect(result).to_contain_text("Complete again to see them.")

    chat.go("Settings")
    for undo in (True, False):
        chat.button("Reset the prompt and sampling").click()
        expect(page.get_by_label("Stop texts")).to_have_value("")
        chat.button("Undo" if undo else "Dismiss").click()
        expect(page.get_by_label("Stop texts")).to_have_value(re.compile("meet" if undo else "^$"))


def test_completion_shows_probabilities_and_goes_on_from_an_alternative(chat):
    page = chat.page
    prompt = "User: My name is Ada.\n\nAssistant:"
    chat.go("Completion")
    page.get_by_label("Text to complete").fill(prompt)
    chat.set_number("Tokens to write", 8)
    page.get_by_label("Show probabilities").check()
    chat.button("Complete").click()
    text = page.get_by_role("region", name="Result").get_by_role("paragraph").first
    expect(text).to_have_text(f"{prompt} Nice to")
    chat.button("Continue").click()
    expect(text).to_have_text(f"{prompt} Nice to meet yo")

    chat.button("Next token").click()
    alternatives = page.get_by_role("region", name="Alternatives")
    expect(alternatives).to_contain_text("Token 2 of 16")
    choices = alternatives.get_by_role("button", name=re.compile("%"))
    expect(choices).to_have_count(5)
    expect(choices.first).to_have_text(re.compile(r"^N(9\d|100)\.\d%"))
    expect(choices.first).to_be_enabled()
    chat.expect_accessible()
    other = choices.filter(has_text=re.compile("^[A-MO-Za-z]")).first
    letter = other.locator("code").text_content()
    other.click()
    expect(text).to_contain_text(f"{prompt} {letter}")
    chat.button("Undo the pick").click()
    expect(text).to_have_text(f"{prompt} Nice to meet yo")


def test_completion_keeps_tokens_apart_under_a_stop_text_and_alternatives_in_sight(chat):
    page = chat.page
    size = page.viewport_size
    chat.go("Completion")
    page.get_by_label("Text to complete").fill("User: My name is Ada.\n\nAssistant:")
    chat.set_number("Tokens to write", 16)
    page.get_by_label("Show probabilities").check()
    page.get_by_text("More options").click()
    page.get_by_label("Stop texts").fill("Nice tea\nmeet")  # The first holds "Nice t" back.
    page.set_viewport_size({"width": size["width"], "height": 420})
    chat.button("Complete").click()
    result = page.get_by_role("region", name="Result")
    expect(result).to_contain_text("The text has ended.")
    assert result.locator(".token").all_text_contents() == list(" Nice to ")

    alternatives = page.get_by_role("region", name="Alternatives")
    chat.button("Next token").click()
    expect(alternatives).to_contain_text(re.compile(r"Token 2 of 9 · N (9\d|100)\.\d%"))
    expect(alternatives).to_be_in_viewport(ratio=1)
    selected = result.locator(".selected").bounding_box()
    assert 0 < selected["y"] < alternatives.bounding_box()["y"] - selected["height"]
    page.get_by_label("Stop texts").fill("")
    page.set_viewport_size(size)


def test_escape_stops_a_completion_and_keeps_its_text(chat):
    chat.go("Settings")
    chat.set_number("Presence penalty", -100)  # A reward for repeating, so it never ends.
    chat.go("Completion")
    chat.page.get_by_label("Text to complete").fill("User: My name is Ada.\n\nAssistant: Ni")
    chat.set_number("Tokens to write", 1_000_000)
    chat.button("Complete").click()
    result = chat.page.get_by_role("region", name="Result")
    expect(result).to_contain_text("Niccccc")
    expect(result).to_have_attribute("aria-busy", "true")
    chat.page.keyboard.press("Escape")
    expect(result).to_have_attribute("aria-busy", "false")
    expect(result).to_contain_text("Niccccc")
    expect(result.get_by_role("alert")).to_have_count(0)


def test_a_reply_cut_off_by_a_closed_tab_keeps_what_was_written(chat, site):
    writer = ChatPage(chat.page.context.new_page(), site.url)
    start_an_endless_reply(writer, "My name is Eve.")

    chat.go("My name is Eve.")
    expect(chat.reply).to_contain_text("Niccccc")
    expect(chat.turns.last).to_contain_text("Being written in another tab")
    expect(chat.button("Continue")).to_have_count(0)
    writer.page.close()

    expect(chat.turns.last).to_contain_text("Cut off")
    written = chat.finished_reply()
    chat.go("Settings")
    chat.set_number("Longest reply", 3)
    chat.page.go_back()
    chat.button("Continue").click()
    expect(chat.turns.last).to_contain_text("Reached the length limit")
    assert chat.finished_reply().startswith(written)
    assert chat.usage()[1] == history_size("My name is Eve.")
