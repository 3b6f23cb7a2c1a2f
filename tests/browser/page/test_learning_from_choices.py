"""From picks between the starter's replies to a starter that has learnt from them.

The starter often takes "I am busy" for an introduction. The user prefers that it does not.
"""

import re

import pytest
from playwright.sync_api import expect

from tests.support.chat import chat_context
from tests.support.tune import SLOW, TunePage

PREFERRED = "I am only a demonstration."
# To each of these, the starter gives either kind of reply about as often.
UNDECIDED = ["busy", "scared", "excited", "cold", "great", "retired", "tidy"]
UNDECIDED += ["new", "ready", "sorry", "good", "loud", "old", "lazy"]
HELD_OUT = ["tall", "thirsty", "late", "curious", "dizzy"]


def new_chat_reply(page, text):
    page.go("New chat")
    return page.ask(text)


def make_choices(page):
    """Picks the preferred reply wherever it is one of four that differ. Returns how often."""
    page.go("Settings")
    page.set_number("Seed", 2)
    picks = 0
    for word in UNDECIDED:
        page.go("New chat")
        replies = page.ask_for_several(f"I am {word}", 4)
        if PREFERRED in replies and len(set(replies)) > 1:
            page.pick(replies.index(PREFERRED) + 1)
            picks += 1
    page.set_reply_count(1)
    page.go("Settings")
    page.button("Reset the prompt and sampling").click()
    page.dismiss()
    return picks


@pytest.mark.parametrize("method", ["state", pytest.param("lora", marks=pytest.mark.full)])
def test_the_chosen_kind_of_reply_wins_on_new_prompts_after_a_reload(cpu_browser, site, method):
    with chat_context(cpu_browser) as context:
        page = TunePage(context.new_page(), site.url)
        for word in HELD_OUT:
            assert new_chat_reply(page, f"I am {word}") == f"Nice to meet you, {word}."
        picks = make_choices(page)
        assert picks >= 10
        new_chat_reply(page, "My name is Bob.")
        page.correct("A correction by mistake.")

        page.go("Tune")
        expect(page.training).to_have_count(0)  # Nothing is learnt until the user asks.
        page.page.get_by_role("button", name="Your choices").click()
        pairs = page.models.dialog.get_by_role("checkbox").count()
        assert pairs > picks
        page.models.dialog.get_by_role("checkbox", name="by mistake").uncheck()
        expect(page.models.dialog.get_by_role("status")).to_have_text(
            f"{pairs - 1} of {pairs} pairs"
        )
        expect(page.models.dialog.locator("label").first).to_contain_text("Starter model")
        page.expect_accessible()
        page.button("Use these pairs").click()
        expect(page.examples.get_by_role("status")).to_contain_text(f"{pairs - 1} pairs")
        expect(page.examples.get_by_label("Chosen")).to_contain_text(PREFERRED)
        expect(page.examples.get_by_label("Rejected")).to_contain_text("Nice to meet you")

        page.page.get_by_label("Method").select_option(method)
        page.button("Start tuning").click()
        expect(page.status).to_contain_text("Finished", timeout=SLOW)
        expect(page.training).to_contain_text("Leads 50% → 100%")
        expect(page.training).to_contain_text("too few pairs to tell")
        losses = re.search(r"replies: (\S+) before, (\S+) after", page.training.inner_text())
        assert float(losses[2]) < float(losses[1]) + 0.05
        page.expect_accessible()
        page.use_in_chat()

        page.page.reload()
        page.wait_until_ready()
        expect(page.chip).to_contain_text("Starter model + choices-")
        for word in HELD_OUT:
            assert new_chat_reply(page, f"I am {word}") == PREFERRED
        assert new_chat_reply(page, "My name is Ada.") == "Nice to meet you, Ada."
        assert page.ask("What is my name?") == "Your name is Ada."

        page.go("Tune")
        expect(page.training).to_contain_text("Leads 50% → 100%")
        page.button("Start over").click()
        expect(page.page.get_by_role("button", name=f"choices ({pairs - 1} pairs)")).to_be_visible()
        assert not page.errors
