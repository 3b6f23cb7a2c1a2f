"""What the page says of a model's vocabulary, and of a reply that is cut inside its stop."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context
from tests.support.library import Models, file_of
from tests.support.weights import random_weights


@pytest.fixture(scope="module")
def chat(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        yield ChatPage(context.new_page(), site.url).wait_until_ready()


def test_a_reply_cut_inside_its_stop_shows_none_of_it_and_does_not_run_on(chat):
    chat.go("Settings")
    chat.set_number("Longest reply", 30)
    chat.go("New chat")
    assert chat.ask("My name is Priya.") == "Nice to meet you, Priya."
    chat.button("Continue").click()
    expect(chat.turns.last).not_to_contain_text("Reached the length limit")
    assert chat.finished_reply() == "Nice to meet you, Priya."


def test_a_guessed_tokenizer_is_announced_until_a_vocabulary_comes_with_the_model(chat):
    models, model = Models(chat.page), file_of(random_weights("7", vocab=133))
    notice = chat.page.get_by_role("status").filter(has_text="vocabulary of 133")
    models.pick({"small.st": model})
    models.answer("Load")
    models.expect_in_use("small.st")
    expect(notice).to_be_visible()

    vocabulary = json.dumps({token: chr(10 + token) for token in range(133)}).encode("utf-16")
    models.pick({"letters.st": model, "vocab.json": vocabulary})
    models.answer("Load")
    models.expect_in_use("letters.st")
    expect(models.current).to_contain_text("vocab.json")
    expect(notice).to_have_count(0)
