"""The defaults that `rwkv-web build` publishes, as the page uses them."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context


@pytest.mark.full  # The same rules have a unit test: web/app/options/reply-options.test.ts.
def test_a_publishers_defaults_hold_until_the_visitor_sets_others(cpu_browser, site):
    defaults = {"max_tokens": 4, "template": "instruction", "top_k": 1, "top_p": "wrong"}
    with chat_context(cpu_browser) as context:
        config = {"version": 1, "defaults": defaults}
        context.route("**/site.json", lambda route: route.fulfill(json=config))
        chat = ChatPage(context.new_page(), site.url).wait_until_ready()
        assert len(chat.ask("Hello")) <= 4
        expect(chat.turns.last).to_contain_text("Reached the length limit")
        assert chat.usage()[0] == len("Instruction: Hello\n\nResponse:")

        chat.go("Settings")
        longest = chat.page.get_by_role("spinbutton", name="Longest reply")
        expect(longest).to_have_attribute("placeholder", "4")
        chat.page.get_by_label("Chat template").select_option(index=1)
        chat.set_number("Longest reply", 50)
        chat.page.go_back()
        assert chat.edit(0, "My name is Ada.") == "Nice to meet you, Ada."
        assert not chat.errors
