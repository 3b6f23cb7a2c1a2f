"""Keeping chats: the list, files, two tabs and failing storage. None of it needs a model."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context, conversation
from tests.support.library import Models

TEA = conversation("How do I brew tea?", "Steep the **leaves**.", "绿茶呢", "Use cooler water. 🍵")
KNOTS = conversation("Name a knot", "The bowline.")

REFUSE_STORAGE = """
  const refuse = () => { throw new DOMException("Denied", "SecurityError"); };
  IDBFactory.prototype.open = refuse;
  for (const name of ["localStorage", "sessionStorage"]) {
    Object.defineProperty(window, name, { get: refuse });
  }"""


@pytest.fixture
def profile(cpu_browser):
    with chat_context(cpu_browser, python=False) as context:
        yield context


@pytest.fixture
def chat(profile, site):
    chat = ChatPage(profile.new_page(), site.url)
    yield chat
    assert not chat.errors


def texts(messages):
    return [message["content"].replace("**", "") for message in messages]


def rename(chat, title):
    chat.choose("Rename")
    chat.page.get_by_label("Name", exact=True).fill(title)
    chat.page.keyboard.press("Enter")


def leave_unanswered(chat, text):
    chat.send(text)
    chat.button("Stop").click()
    chat.finished_reply()


def test_rename_search_and_delete_with_undo(chat):
    chat.import_chat(TEA)
    chat.import_chat(KNOTS)
    rename(chat, "<b>Ropes</b>")
    expect(chat.titles).to_have_text(["<b>Ropes</b>", "How do I brew tea?"])

    search = chat.page.get_by_label("Search chats")
    for query, found in [("BOWLINE ropes", ["<b>Ropes</b>"]), ("绿茶", ["How do I brew tea?"])]:
        search.fill(query)
        expect(chat.titles).to_have_text(found)
    search.fill("coffee")
    expect(chat.page.get_by_text("No chat has those words.")).to_be_visible()
    search.clear()

    chat.choose("Delete")
    expect(chat.titles).to_have_count(1)
    chat.button("Undo").click()
    expect(chat.messages).to_have_text(texts(KNOTS))
    chat.go("How do I brew tea?")
    address = chat.page.url
    chat.choose("Delete")
    leave_unanswered(chat, "One more")
    chat.input.fill("A draft")
    chat.wait_until_stored("One more")

    chat.page.reload()
    expect(chat.titles).to_have_text(["One more", "<b>Ropes</b>"])
    expect(chat.input).to_have_value("A draft")
    chat.go("<b>Ropes</b>")
    expect(chat.messages).to_have_text(texts(KNOTS))
    chat.page.goto(address)
    expect(chat.page.get_by_text("That chat is not in this browser")).to_be_visible()


def test_an_export_comes_back_with_its_branches_however_it_was_saved(chat):
    chat.import_chat(TEA)
    chat.button("Regenerate").last.click()
    chat.button("Stop").click()
    chat.button("Previous version").click()
    assert chat.download("Export as Markdown") == (
        "# How do I brew tea?\n\n## You\n\nHow do I brew tea?\n\n## Assistant\n\n"
        "Steep the **leaves**.\n\n## You\n\n绿茶呢\n\n## Assistant\n\nUse cooler water. 🍵\n"
    )
    exported = chat.download("Export as JSON")
    assert json.loads(exported)["version"] == 1

    chat.import_file(exported.encode())
    expect(chat.page.get_by_text("no chat that is not already here")).to_be_visible()
    chat.choose("Delete")
    chat.import_file(("\n" + exported).replace("\n", "\r\n").encode("utf-8-sig"), "TEA.JSON")
    expect(chat.messages).to_have_text(texts(TEA))
    expect(chat.turns.last).to_contain_text("1 / 2")
    assert chat.download("Export all chats", "Import or export chats") == exported

    chat.import_file(exported.replace("cooler", "warm").encode())
    expect(chat.reply).to_contain_text("warm")
    chat.titles.first.click()
    expect(chat.reply).to_contain_text("cooler")

    Models(chat.page).drop("tea.json", exported.replace("cooler", "tepid").encode())
    expect(chat.reply).to_contain_text("tepid")


def test_a_bad_file_is_named_and_changes_nothing(chat):
    chat.import_chat(KNOTS)
    chat.import_file([*TEA, {"role": "user", "content": 3}], "bad.json")
    expect(chat.page.get_by_text("imported from bad.json. Message 5 of a chat")).to_be_visible()
    expect(chat.titles).to_have_count(1)


def test_an_imported_question_can_be_answered_and_its_unsent_edit_stays_in_its_chat(chat):
    chat.import_chat(KNOTS)
    chat.button("Edit").click()
    chat.page.get_by_label("Your text").fill("Name a bend")
    chat.import_chat(TEA[:1])  # Its message has the same id as the one that is being edited.
    expect(chat.page.get_by_label("Your text")).to_have_count(0)
    chat.button("Get an answer").click()
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    chat.go("Name a knot")
    expect(chat.page.get_by_label("Your text")).to_have_value("Name a bend")


def test_two_tabs_in_one_chat_lose_nothing(chat, profile):
    chat.import_chat(KNOTS)
    other = ChatPage(profile.new_page(), chat.page.url)
    expect(other.messages).to_have_count(2)
    # Neither hears of the other's changes, as if they made them at the same instant.
    for tab in (chat, other):
        tab.page.evaluate("BroadcastChannel.prototype.postMessage = () => {}; 0")
    rename(chat, "Ropes")
    leave_unanswered(chat, "From the first tab")
    chat.wait_until_stored("abort")
    leave_unanswered(other, "From the second tab")
    other.wait_until_stored("From the second tab")

    chat.page.reload()
    expect(chat.titles).to_have_text(["Ropes"])
    expect(chat.messages.nth(2)).to_have_text("From the second tab")
    chat.button("Previous version").click()
    expect(chat.messages.nth(2)).to_have_text("From the first tab")
    expect(other.titles).to_have_text(["Ropes"])
    chat.choose("Delete")
    expect(other.titles).to_have_count(0)


def test_a_double_click_presses_send_or_stop_once(chat):
    chat.input.fill("Hello")
    chat.button("Send").dblclick(delay=50)
    chat.input.fill("A draft")
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    chat.button("Stop").dblclick(delay=200)
    chat.finished_reply()
    expect(chat.input).to_have_value("A draft")
    expect(chat.messages).to_have_count(2)


def test_escape_stops_a_reply_unless_it_closes_something(chat):
    chat.send("Hello")
    chat.choose("Rename")
    chat.page.keyboard.press("Escape")
    expect(chat.button("Chat options")).to_be_focused()
    expect(chat.reply).to_have_attribute("aria-busy", "true")
    chat.page.keyboard.press("Escape")
    expect(chat.turns.last).to_contain_text("Stopped")


def test_each_version_keeps_the_choices_below_it_and_a_search_shows_its_branch(chat):
    chat.import_chat(TEA)
    for turn in (3, 1):
        chat.button("Regenerate", chat.turns.nth(turn)).click()
        chat.button("Stop").click()
        chat.finished_reply()
        chat.button("Previous version", chat.turns.nth(turn)).click()
        expect(chat.messages).to_have_text(texts(TEA))
    chat.button("Next version", chat.turns.nth(1)).click()
    rename(chat, "Leaves")
    chat.wait_until_stored("Leaves")
    chat.page.reload()
    chat.button("Previous version").click()
    expect(chat.messages).to_have_text(texts(TEA))

    chat.button("Next version", chat.turns.nth(1)).click()
    expect(chat.messages).to_have_count(2)
    chat.page.get_by_label("Search chats").fill("brew COOLER")
    chat.titles.click()
    expect(chat.messages).to_have_text(texts(TEA))


def test_what_was_typed_outlasts_another_view_a_reload_and_its_chat(chat, profile):
    chat.choose("System prompt")
    chat.page.get_by_role("dialog").get_by_role("textbox").fill("Be brief.")
    chat.button("Save").click()
    chat.page.reload()
    leave_unanswered(chat, "Hello")
    chat.wait_until_stored("Be brief.")

    chat.button("Edit").click()
    chat.page.get_by_label("Your text").fill("Good morning")
    chat.input.fill("A draft")
    chat.go("Settings")
    chat.page.reload()
    chat.go("Hello")
    expect(chat.page.get_by_label("Your text")).to_have_value("Good morning")

    other = ChatPage(profile.new_page(), chat.page.url)
    expect(other.messages).to_have_count(2)
    other.choose("Delete")
    expect(chat.page.get_by_text("That chat is not in this browser")).to_be_visible()
    expect(chat.input).to_have_value("A draft")
    chat.button("Send").click()
    expect(chat.titles).to_have_text(["A draft"])


def test_a_new_chats_system_prompt_is_the_sites_or_that_of_settings(profile, site):
    config = {"version": 1, "system": "Be brief."}
    profile.route("**/site.json", lambda route: route.fulfill(json=config))
    chat = ChatPage(profile.new_page(), f"{site.url}#/settings")
    field = chat.page.get_by_label("System prompt")
    expect(field).to_have_value("Be brief.")
    field.fill("Mine")
    chat.button("Use the site's own").click()
    expect(field).to_have_value("Be brief.")

    # A new chat's dialog that is saved unchanged leaves the chat to follow Settings.
    chat.go("New chat")
    chat.choose("System prompt")
    chat.button("Save").click()
    chat.go("Settings")
    field.fill("Set afterwards")
    chat.go("New chat")
    chat.send("Hello")
    assert json.loads(chat.download("Export as JSON"))["chats"][0]["system"] == "Set afterwards"


def test_stop_texts_that_the_engine_would_refuse_are_not_saved(chat):
    chat.go("Settings")
    field = chat.page.get_by_label("Stop texts")
    field.fill("end")
    field.fill("x" * 100_000)
    expect(chat.page.get_by_text("Not saved. Give at most")).to_be_visible()
    chat.go("Completion")
    expect(field).to_have_value("end")


def test_full_storage_keeps_the_chat_until_there_is_room(profile, site):
    page = profile.new_page()
    devtools = profile.new_cdp_session(page)
    origin = {"origin": site.origin.rstrip("/")}
    page.goto(f"{site.files_url}blank.html")
    devtools.send("Storage.overrideQuotaForOrigin", origin | {"quotaSize": 50_000})
    chat = ChatPage(page, site.url)
    long = " ".join(str(number**7) for number in range(8000))
    chat.import_chat(conversation("Count", long))
    notice = page.get_by_role("alert").filter(has_text="Browser storage is full")
    with page.expect_download() as download:
        chat.button("Export all chats", notice).click()
    assert long in download.value.path().read_text()

    devtools.send("Storage.overrideQuotaForOrigin", origin)
    chat.button("Try saving again").click()
    expect(notice).to_have_count(0)
    page.reload()
    expect(chat.messages).to_have_text(["Count", long])


def test_refused_storage_still_chats_and_exports(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        context.add_init_script(REFUSE_STORAGE)
        chat = ChatPage(context.new_page(), site.url)
        chat.ask("My name is Ada.")
        assert chat.ask("What is my name?") == "Your name is Ada."
        expect(chat.page.get_by_role("alert")).to_contain_text("refuses to store chats")
        assert "Your name is Ada." in chat.download("Export as JSON")
        assert not chat.errors


def test_data_from_a_newer_page_is_left_alone(profile, site):
    page = profile.new_page()
    page.goto(f"{site.files_url}blank.html")
    page.evaluate(
        """new Promise((resolve) => {
          localStorage["rwkv-web.language"] = JSON.stringify({ version: 2, value: "zh" });
          indexedDB.open("rwkv-web-chats", 2).onsuccess = () => resolve();
        })"""
    )
    ChatPage(page, site.url)
    expect(page.get_by_role("alert")).to_contain_text("stored by a newer version")
    assert json.loads(page.evaluate("localStorage['rwkv-web.language']"))["version"] == 2
