"""Each dropped or picked file goes to its own feature. No model is needed to see which."""

import json

import pytest
from playwright.sync_api import expect

from tests.formats import writers
from tests.support.chat import ChatPage, chat_context, conversation
from tests.support.library import Models, carrying_all, file_of
from tests.support.weights import random_weights

WEIGHTS = random_weights("7")
WORD_LIST = b"1 'apple' is a fruit\n2 'leek' is not\n"


def chat_file(question):
    return json.dumps(conversation(question, "Yes.")).encode()


class DropPage(ChatPage):
    def __init__(self, page, url):
        super().__init__(page, url)
        self.models = Models(page)
        self.chips = page.locator(".composer").get_by_role("listitem")
        self.examples = page.get_by_role("region", name="Examples")

    def drop(self, files):
        self.page.dispatch_event("main", "drop", {"dataTransfer": carrying_all(self.page, files)})

    def expect_model_dialog(self, name):
        expect(self.models.dialog.get_by_role("heading")).to_have_text(name)
        self.page.keyboard.press("Escape")
        expect(self.models.dialog).to_have_count(0)


@pytest.fixture(scope="module")
def shared(cpu_browser, site):
    with chat_context(cpu_browser, python=False) as context:
        yield DropPage(context.new_page(), site.url)


@pytest.fixture
def app(shared):
    shared.go("New chat")
    yield shared
    assert not shared.errors


def test_a_mixed_drop_on_the_chat_is_shared_out(app):
    model = {"base.st": file_of(WEIGHTS), "tokens.txt": b"1 'a' 1\r\n2 'b' 1\r\n"}
    app.drop({**model, "vocab-week1.txt": WORD_LIST, "tea.json": chat_file("Is it tea?")})
    app.expect_model_dialog("base.st")
    expect(app.messages.first).to_have_text("Is it tea?")
    app.go("New chat")
    expect(app.chips).to_contain_text(["vocab-week1.txt"])
    expect(app.chips).to_have_count(1)

    app.attach("tea.json", chat_file("Is it tea?"))  # The paperclip takes any text.
    expect(app.chips).to_have_count(2)


def test_weights_and_vocabularies_are_known_without_their_names(app, tmp_path):
    for save in (writers.save_gguf, writers.save_rwkvcpp, writers.save_rwkv7c):
        save(WEIGHTS, tmp_path / "file")
        app.drop({save.__name__: (tmp_path / "file").read_bytes()})
        app.expect_model_dialog(save.__name__)

    for name, vocabulary in [
        ("by-id", {"1": "a", "2": [255]}),
        ("tokenizers", {"added_tokens": [], "model": {"type": "BPE"}}),
    ]:
        app.drop({name: json.dumps(vocabulary).encode("utf-16")})
        expect(app.models.dialog).to_contain_text("Vocabulary. It will be applied")
        app.expect_model_dialog(name)


def test_tune_takes_texts_and_chats_and_passes_a_model_on(app):
    app.go("Tune")
    expect(app.examples).to_be_visible()
    app.drop({"base.pth": b"PK", "tea.json": chat_file("Is it for tuning?")})
    app.expect_model_dialog("base.pth")
    expect(app.examples.get_by_role("status")).to_contain_text("tea.json")

    with app.page.expect_file_chooser() as chooser:
        app.button("Choose files…").click()
    chooser.value.set_files({"name": "picked.st", "mimeType": "", "buffer": file_of(WEIGHTS)})
    app.expect_model_dialog("picked.st")
    expect(app.examples.get_by_role("status")).to_contain_text("tea.json")


def test_a_view_with_no_use_for_a_file_imports_it_or_says_where_it_goes(app):
    app.go("Completion")
    app.drop({"vocab-week1.txt": WORD_LIST, "b.txt": b"B"})
    expect(app.page.get_by_text("Not opened: vocab-week1.txt and 1 more.")).to_be_visible()

    app.models.pick({"picked.json": chat_file("Was it picked?")})
    expect(app.messages.first).to_have_text("Was it picked?")
