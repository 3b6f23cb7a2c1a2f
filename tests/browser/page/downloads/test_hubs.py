"""The choice of hub, and what happens when it is busy or out of reach."""

import time

import pytest
from playwright.sync_api import expect

from tests.browser.page.downloads.helpers import (
    expect_whole,
    new_context,
    pause_at_half,
    set_hub,
    start,
)
from tests.support.hub import Fault
from tests.support.library import (
    CATALOGUE,
    Models,
    sha256,
)


def test_without_the_hubs_lists_the_catalogue_still_vouches_for_the_size(models, hub, data):
    entry = CATALOGUE["g1-1.5b-q6"]
    hub.publish(entry["repo"], {entry["path"]: data})
    hub.api_status = 429
    name = "RWKV-7 G1 1.5B (Q6_K)"
    models.show()
    # A context's quota depends on the machine, and here must not be what refuses the file.
    models.page.evaluate("navigator.storage.estimate = async () => ({ usage: 0, quota: 1e10 })")
    models.button(f"Download {name}").click()
    expect(models.row(name).get_by_role("alert")).to_contain_text("at another size")
    models.page.evaluate("delete navigator.storage.estimate")
    assert sha256(data) not in models.stored_hashes()
    models.button(f"Delete {name}").click()
    models.answer("Delete")
    expect(models.button(f"Download {name}")).to_be_visible()


def test_the_hub_is_a_setting(models, hub, data):
    entry = CATALOGUE["g1-0.4b-q8"]
    hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: data})
    models.show()
    field = models.page.get_by_label("Hub address")
    set_hub(models, "ftp://nowhere")
    expect(models.page.get_by_text("Give an address that starts with")).to_be_visible()
    set_hub(models, "hf-mirror.com")
    expect(models.page.get_by_text("That mirror refuses other sites")).to_be_visible()
    set_hub(models, f" {hub.modelscope_url}/models/ ")
    expect(field).to_have_value(hub.modelscope_url)
    models.button("Download RWKV-7 G1 0.4B (Q8_0)").click()
    expect_whole(models, "RWKV-7 G1 0.4B (Q8_0)", data)
    assert hub.requests[-1][1] == f"/models/RWKV/rwkv-mobile-models/resolve/master/{entry['path']}"
    set_hub(models, hub.url)


@pytest.mark.full
def test_an_unreachable_hub_leads_to_modelscope(cpu_browser, site, hub, data):
    entry, name = CATALOGUE["g1-0.1b-q8"], "RWKV-7 G1 0.1B (Q8_0)"
    hub.publish_on_modelscope("RWKV/rwkv-mobile-models", {entry["path"]: data})
    hub.blocked = True
    hub.faults += [Fault(hold_at=0.5)]
    with new_context(cpu_browser, hub) as context:
        models = Models(context.new_page()).visit(site.url)
        models.button("Download 212 MB").click()
        expect(models.dialog).to_contain_text("can be reached from mainland China")
        models.expect_accessible()
        models.answer("Get it from ModelScope")
        models.button("Resume", pause_at_half(models, name, data)).click()
        expect_whole(models, name, data)
        assert hub.starts == [0, len(data) // 2]  # That range came with status 200.
        expect(models.page.get_by_text("Downloads come from modelscope")).to_be_visible()


@pytest.mark.full
def test_a_download_that_fails_goes_on_from_modelscope(cpu_browser, site, hub, data):
    entry, name = CATALOGUE["g1-0.1b-q8"], "RWKV-7 G1 0.1B (Q8_0)"
    hub.publish(entry["repo"], {entry["path"]: data})
    hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: data})
    hub.faults += [Fault(hold_at=0.5), *[Fault(status=503)] * 3]
    with new_context(cpu_browser, hub) as context:
        models = Models(context.new_page()).visit(site.url)
        models.button("Download 212 MB").click()
        models.button("Resume", pause_at_half(models, name, data)).click()
        models.button("Get it from ModelScope", models.row(name)).click()
        expect_whole(models, name, data)
        assert hub.starts == [0, *[len(data) // 2] * 4]


def test_a_busy_hub_is_left_alone_for_as_long_as_it_asks(models, hub, data):
    start(models, hub, "busy.st", data, Fault(hold_at=0.5))
    row = pause_at_half(models, "busy.st", data)
    hub.busy_until = time.monotonic() + 3600
    models.button("Resume", row).click()
    expect(row.get_by_role("alert")).to_contain_text("(429). Try again in 60 min")
    hub.refused.clear()
    hub.busy_until = time.monotonic() + 3
    models.button("Resume", row).click()
    expect(row).to_contain_text("The server is busy, and asks for a wait of")
    expect_whole(models, "busy.st", data)
    assert hub.refused == [429]
