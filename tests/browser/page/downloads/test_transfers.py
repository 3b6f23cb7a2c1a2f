"""A download that is paused, cut off, damaged or shared by two tabs ends as the whole file."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.page.downloads.helpers import (
    SEEDS,
    expect_whole,
    new_context,
    pause_at_half,
    start,
)
from tests.support.hub import Fault, running_hub
from tests.support.library import (
    CATALOGUE,
    Models,
    file_of,
    native_reply,
    sha256,
    speller,
)


def test_first_visit_offers_a_model_and_a_closed_tab_resumes_it(cpu_browser, site, data):
    entry = CATALOGUE["g1-0.1b-q8"]
    name = "RWKV-7 G1 0.1B (Q8_0)"
    with running_hub() as hub, new_context(cpu_browser, hub) as context:
        commit = hub.publish(entry["repo"], {entry["path"]: data})
        hub.faults += [Fault(hold_at=0.5)]
        origins = set()
        context.on("request", lambda request: origins.add(request.url.split("/")[2]))
        first = Models(context.new_page()).visit(site.url)
        expect(first.button("Download 212 MB")).to_be_visible()
        first.expect_accessible()
        assert origins == {site.url.split("/")[2]}
        assert hub.requests == []

        first.button("Download 212 MB").click()
        expect(first.row(name)).to_contain_text(re.compile(r"1\d\d\skB of \d+\skB.*/s.*left"))
        first.expect_accessible()
        first.page.close()

        # The hub moves on meanwhile, and the download must stay with its commit.
        hub.publish(entry["repo"], {entry["path"]: data[::-1]})
        asked = len(hub.requests)
        second = Models(context.new_page()).visit(site.url)
        expect(second.row(name)).to_contain_text("Paused")
        assert len(hub.requests) == asked
        second.button("Resume").click()
        expect_whole(second, name, data)
        assert hub.starts == [0, len(data) // 2]
        assert f"/resolve/{commit}/" in hub.requests[asked][1]
        assert not any(m == "OPTIONS" or "Referer" in sent for m, _, sent in hub.requests)
        second.expect_reply(native_reply(data))


def test_two_drops_are_resumed_inside_the_file(models, hub, data):
    drops = [Fault(hold_at=0.5, drop_at=0.5), Fault(hold_at=0.75, drop_at=0.75)]
    start(models, hub, "dropped.st", data, *drops)
    for drop in drops:  # A browser discards what is unread when a connection fails.
        arrived = str(int(len(data) * drop.drop_at))
        expect(models.row("dropped.st").get_by_role("progressbar")).to_have_attribute(
            "value", arrived
        )
        drop.release.set()
    expect_whole(models, "dropped.st", data)
    assert hub.starts == [0, len(data) // 2, len(data) * 3 // 4]


@pytest.mark.full
def test_a_server_that_ignores_range_starts_again(models, hub, data):
    start(models, hub, "whole.st", data, Fault(hold_at=0.5), Fault(ignore_range=True))
    models.button("Resume", pause_at_half(models, "whole.st", data)).click()
    expect_whole(models, "whole.st", data)
    assert hub.starts == [0, len(data) // 2]


@pytest.mark.full
def test_a_web_page_in_place_of_the_file_is_never_kept(models, hub, data):
    start(models, hub, "portal.st", data, Fault(hold_at=0.5), *[Fault(html=True)] * 4)
    row = pause_at_half(models, "portal.st", data)
    models.button("Resume", row).click()
    expect(row.get_by_role("alert")).to_contain_text("a web page in place of portal.st")
    assert sha256(data[: len(data) // 2]) in models.stored_hashes()
    models.button("Resume", row).click()  # One more page, which is passed over without a word.
    expect_whole(models, "portal.st", data)
    assert set(hub.starts[1:]) == {len(data) // 2}


def test_a_wrong_hash_is_named_and_thrown_away(models, hub, data):
    before = models.stored_hashes()
    start(models, hub, "damaged.st", data, Fault(corrupt=True))
    expect(models.row("damaged.st").get_by_role("alert")).to_contain_text("SHA-256")
    assert sorted(models.stored_hashes()) == sorted(before)
    models.button("Resume", models.row("damaged.st")).click()
    expect_whole(models, "damaged.st", data)


@pytest.mark.full
def test_a_plain_url_that_changes_is_not_spliced(models, hub, data):
    models.look_up(hub.plain_url("plain.st", file_of(speller(next(SEEDS)))))
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += [Fault(hold_at=0.5)]
    models.answer("Download and load")
    row = pause_at_half(models, "plain.st", data)
    hub.plain_url("plain.st", data)
    models.button("Resume", row).click()
    expect_whole(models, "plain.st", data)


def test_a_shared_link_asks_first_and_two_tabs_share_one_download(models, hub, site, data):
    start(models, hub, "shared.st", data)
    models.expect_in_use("shared.st")
    models.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    models.choose_from_menu("shared.st", "Copy a link to share")
    expect(models.page.get_by_text("The link has been copied.").last).to_be_visible()
    link = models.page.evaluate("navigator.clipboard.readText()")
    models.choose_from_menu("shared.st", "Delete")
    models.answer("Delete")
    models.expect_in_use("Starter model")
    expect(models.library).not_to_contain_text("shared.st")
    assert sha256(data) not in models.stored_hashes()

    hub.starts.clear()
    asked = len(hub.requests)
    other = Models(models.page.context.new_page()).visit(link)
    expect(other.dialog).to_contain_text("owner/shared.st/shared.st")
    assert len(hub.requests) == asked
    other.answer("Look up")
    hub.faults += [Fault(hold_at=0.5)]
    other.answer("Download and load")

    row = models.row("shared.st")
    expect(row).to_contain_text("Another tab is downloading this")
    expect(row.get_by_role("button")).to_have_count(0)
    expect(other.row("shared.st").get_by_role("progressbar")).to_have_attribute(
        "value", str(len(data) // 2)
    )
    models.look_up("owner/shared.st")
    models.answer("Download and load")
    assert hub.starts == [0]
    other.page.close()
    expect_whole(models, "shared.st", data)
    assert hub.starts == [0, len(data) // 2]
