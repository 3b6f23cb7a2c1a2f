"""Several replies at once, picks and corrections, and the choices that they leave in a chat."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context

NICE = "Nice to meet you, Ada."
PHONE = {"width": 320, "height": 640}
# The starter is so sure of its replies that only a very high temperature varies them.
VARIED = {"Temperature": 4, "Top-p": 1, "Seed": 1, "Longest reply": 24}
ENDLESS = {"Presence penalty": -100, "Longest reply": 1_000_000}
WIDE_MARKDOWN = (
    f"""| {"Heading | " * 12}
|{"---|" * 12}

```python
print("{"long " * 40}")
```

https://example.com/{"x" * 200}

"""
    + "A paragraph.\n\n" * 40
)


@pytest.fixture(scope="module")
def shared(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        yield ChatPage(context.new_page(), site.url).wait_until_ready()


@pytest.fixture
def chat(shared):
    shared.go("New chat")
    yield shared
    shared.go("Settings")
    shared.button("Reset the prompt and sampling").click()
    shared.dismiss()
    shared.go("New chat")
    shared.set_reply_count(1)
    assert not shared.errors


def change_settings(chat, settings):
    chat.go("Settings")
    for name, value in settings.items():
        chat.set_number(name, value)


def begin_with(chat, settings):
    change_settings(chat, settings)
    chat.go("New chat")


def exported_pairs(chat):
    """The chosen and the rejected text of each pair in the chat's export."""
    choices = json.loads(chat.download("Export as JSON"))["chats"][0].get("choices", [])
    return [
        (choice["chosen"]["content"], rejected["content"])
        for choice in choices
        for rejected in choice["rejected"]
    ]


def stored_group(*replies):
    """An export whose one question has these replies as a group, with none picked."""
    question = {"id": "q", "parent": None, "role": "user", "content": "Which?"}
    common = {"parent": "q", "role": "assistant", "group": "g", "ending": "stop"}
    messages = [question, *({**common, "id": f"a{n}", **each} for n, each in enumerate(replies))]
    chat = {"leaf": "a0", "messages": messages}
    return {"format": "rwkv-web-chats", "version": 1, "chats": [chat]}


def test_a_pick_among_four_makes_three_pairs_and_a_later_pick_replaces_them(chat):
    begin_with(chat, VARIED)
    replies = chat.ask_for_several("Hello!", 4)
    assert len(set(replies)) == 4
    assert chat.usage()[0] == len("User: Hello!\n\nAssistant:")
    assert len({reply.bounding_box()["y"] for reply in chat.compared.all()}) == 1
    expect(chat.page.get_by_role("status").last).to_have_text("4 replies are ready to compare.")
    chat.expect_accessible()
    chat.expect_no_sideways_scrolling()
    assert exported_pairs(chat) == []

    chat.pick(3)
    expect(chat.input).to_be_focused()
    expect(chat.turns.last).to_contain_text(re.compile("3 / 4.*Picked"))
    assert chat.reply.text_content() == replies[2]
    pairs = exported_pairs(chat)
    assert len(pairs) == 3
    assert len({chosen for chosen, _ in pairs}) == 1

    chat.button("Previous version").click()
    assert chat.reply.text_content() == replies[1]
    assert exported_pairs(chat) == pairs

    chat.button("Compare replies").click()
    expect(chat.comparison).to_be_focused()
    chat.pick(1)
    later = exported_pairs(chat)
    assert {chosen for chosen, _ in later} == {pairs[0][1]}
    assert [rejected for _, rejected in later] == [pairs[1][1], pairs[0][0], pairs[2][1]]

    chat.button("Regenerate").click()
    assert chat.finished_comparison() == replies
    expect(chat.comparison).to_contain_text("because the seed is fixed")


def test_the_starters_several_replies_differ_unless_the_user_sets_greedy_sampling(chat):
    begin_with(chat, {"Seed": 2})
    both = {"I am only a demonstration.", "Nice to meet you, cold."}
    assert set(chat.ask_for_several("I am cold", 4)) == both

    change_settings(chat, {"Temperature": 2})
    begin_with(chat, {"Temperature": 0})
    assert chat.ask_for_several("I am cold", 4) == ["I am only a demonstration."] * 4
    expect(chat.comparison).to_contain_text("Raise the temperature")


def test_an_edit_gets_several_replies_and_writing_on_is_no_choice(chat):
    begin_with(chat, {"Seed": 1})
    chat.ask("Hello!")
    chat.set_reply_count(2)
    chat.button("Edit").click()
    chat.page.get_by_label("Your text").fill("My name is Ada.")
    chat.button("Ask again").click()
    assert chat.finished_comparison() == [NICE, NICE]
    expect(chat.comparison).to_contain_text("Same as reply 1")
    expect(chat.comparison).to_contain_text("The starter model is sure of most")

    chat.set_reply_count(1)
    chat.input.fill("What is my name?")
    chat.input.press("Enter")
    expect(chat.messages).to_have_text(
        ["My name is Ada.", NICE, "What is my name?", "Your name is Ada."]
    )
    assert exported_pairs(chat) == []


def test_unpicked_replies_outlive_stop_and_their_tab_and_can_be_continued(chat):
    begin_with(chat, {**VARIED, "Longest reply": 12})
    assert len(set(chat.ask_for_several("Hello!", 3))) == 3
    change_settings(chat, ENDLESS)
    chat.page.go_back()
    chat.button("Continue").click()
    expect(chat.comparison.locator("[aria-busy=true]")).to_have_text([re.compile(".{20}")] * 3)
    chat.page.keyboard.press("Escape")
    stopped = chat.finished_comparison()
    expect(chat.comparison.get_by_text("Stopped")).to_have_count(3)

    chat.button("Continue").click()
    longer = [re.compile(f"^{re.escape(text)}..", re.DOTALL) for text in stopped]
    expect(chat.compared).to_have_text(longer)
    # An endless reply repeats one character, so a longer run of it shows that a save has come.
    repeated = next(text[-1] for text in stopped if text[-1].isalpha())
    chat.wait_until_stored(repeated * max(map(len, stopped)))
    chat.page.reload()
    expect(chat.comparison.get_by_text("Cut off")).to_have_count(3)
    for kept, before in zip(chat.finished_comparison(), stopped, strict=True):
        assert kept.startswith(before)
    chat.pick(2)
    assert len(exported_pairs(chat)) == 2
    chat.wait_until_ready()


@pytest.mark.full
def test_a_second_tab_follows_the_replies_and_picks_once_the_first_has_closed(browser, site):
    with chat_context(browser) as context:
        first = ChatPage(context.new_page(), f"{site.url}?backend=webgpu").wait_until_ready()
        begin_with(first, {**VARIED, "Longest reply": 12})
        assert len(set(first.ask_for_several("Hello!", 3))) == 3
        second = ChatPage(context.new_page(), first.page.url)
        change_settings(first, ENDLESS)
        first.page.go_back()
        first.button("Continue").click()
        expect(second.comparison.get_by_text("Being written in another tab")).to_have_count(3)
        expect(second.button("Pick reply 1")).to_be_disabled()
        expect(second.button("Continue")).to_have_count(0)

        first.page.close()
        expect(second.comparison.get_by_text("Cut off")).to_have_count(3)
        second.pick(1)
        assert len(exported_pairs(second)) == 2
        assert not second.errors


def test_a_reply_is_corrected_and_continued_from_the_cursor(chat):
    chat.ask("My name is Ada.")
    chat.button("Correct").click()
    editor = chat.page.get_by_label("Your correction")
    expect(editor).to_be_focused()
    expect(chat.button("Save")).to_be_disabled()
    chat.expect_accessible()
    editor.press("Escape")
    expect(chat.turns.last).to_be_focused()

    chat.correct("Nice to see you.")
    expect(chat.turns.last).to_contain_text("2 / 2")
    expect(chat.turns.last).to_be_focused()
    assert exported_pairs(chat) == [("Nice to see you.", NICE)]

    chat.button("Correct").click()
    for _ in "see you.":
        editor.press("ArrowLeft")
    chat.page.keyboard.type("m")
    chat.button("Cut here and continue").press("Enter")
    expect(chat.reply).to_have_text(NICE)
    expect(chat.turns.last).to_contain_text(re.compile("3 / 3.*Corrected"))
    assert exported_pairs(chat)[1] == (NICE, "Nice to see you.")
    chat.button("Previous version").click()
    expect(chat.reply).to_have_text("Nice to see you.")


def test_long_replies_stay_inside_their_columns(cpu_browser, site):
    with chat_context(cpu_browser, python=False, color_scheme="dark") as context:
        chat = ChatPage(context.new_page(), site.url)
        long = {"content": WIDE_MARKDOWN, "thought": "Hmm."}
        failed = {"content": "", "ending": "error", "error": "The device was lost."}
        chat.import_file(stored_group(long, {"content": "Short."}, failed))
        expect(chat.comparison.get_by_role("table")).to_be_visible()
        chat.dismiss()
        widths = [round(reply.bounding_box()["width"]) for reply in chat.compared.all()]
        assert widths == [widths[0]] * 3
        chat.expect_no_sideways_scrolling()
        chat.comparison.get_by_text("Thoughts").click()
        expect(chat.button("Pick reply 2")).to_be_in_viewport(ratio=1)
        expect(chat.button("Pick reply 3")).to_be_disabled()
        chat.expect_accessible()


def test_a_phone_shows_tabs_that_work_by_keyboard_in_chinese(cpu_browser, site):
    with chat_context(cpu_browser, python=False) as context:
        english = ChatPage(context.new_page(), site.url)
        english.import_file(stored_group(*({"content": text} for text in ["一", "二", "三", "四"])))
        expect(english.compared).to_have_count(4)
        english.go("Settings")
        english.page.get_by_label("Language").select_option("zh")
        page = english.page
        page.go_back()
        page.set_viewport_size(PHONE)

        tabs, panel = page.get_by_role("tab"), page.get_by_role("tabpanel")
        expect(tabs).to_have_text(["回复 1", "回复 2", "回复 3", "回复 4"])
        english.expect_accessible()
        english.expect_no_sideways_scrolling()
        tabs.first.focus()
        for key, number in [("ArrowLeft", 4), ("ArrowRight", 1), ("End", 4), ("ArrowLeft", 3)]:
            page.keyboard.press(key)
            expect(page.get_by_role("tab", selected=True)).to_be_focused()
            expect(panel).to_have_accessible_name(f"回复 {number}")
        page.keyboard.press("Tab")
        expect(panel).to_be_focused()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status").last).to_have_text("你选择了回复 3。")
        expect(english.messages).to_have_text(["Which?", "三"])
        assert not english.errors
