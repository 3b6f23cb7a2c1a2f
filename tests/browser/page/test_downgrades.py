"""A chat's choices outlive a visit by an earlier release, which shares the origin's storage."""

import pytest
from playwright.sync_api import expect

from tests.browser.page.test_offline import host  # noqa: F401
from tests.browser.page.test_upgrades import (  # noqa: F401
    FIRST_RELEASE,
    RELEASE_0_1_0,
    exported_chats,
    old_site,
    page,
)


@pytest.mark.full
@pytest.mark.parametrize("old_site", [FIRST_RELEASE, RELEASE_0_1_0], indirect=True)
def test_an_earlier_release_keeps_the_choices_in_a_chat(page, host, old_site, built_site):  # noqa: F811
    def reload_into(site):
        host.folder = site
        page.page.reload()

    reload_into(built_site)
    page.ask("Hello")
    page.correct("Ahoy!")
    page.wait_until_stored("correction")
    [before] = exported_chats(page)

    reload_into(old_site)
    expect(page.reply).to_have_text("Ahoy!")
    expect(page.button("Correct")).to_have_count(0)
    page.choose("Delete")
    page.button("Undo").click()
    page.wait_until_stored(page.ask("My name is Ada."))

    reload_into(built_site)
    expect(page.turns.nth(1)).to_contain_text("Corrected")
    [after] = exported_chats(page)
    assert after["choices"] == before["choices"]
    assert after["choices"][0]["chosen"]["content"] == "Ahoy!"
