"""The steps that tests of downloads have in common."""

import itertools

from playwright.sync_api import expect

from tests.support.library import (
    hub_setting,
    sha256,
    speed_setting,
)

SEEDS = itertools.count()


def new_context(browser, hub):
    context = browser.new_context(service_workers="block", reduced_motion="reduce")
    context.set_default_timeout(90_000)
    context.add_init_script(hub_setting(hub) + speed_setting())
    return context


def start(models, hub, name, data, *faults):
    hub.publish(f"owner/{name}", {name: data, "README.md": b"A model."})
    models.look_up(f"owner/{name}")
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += faults
    models.answer("Download and load")


def expect_whole(models, name, data):
    models.expect_in_use(name)
    assert sha256(data) in models.stored_hashes()


def pause_at_half(models, name, data):
    row = models.row(name)
    expect(row.get_by_role("progressbar")).to_have_attribute("value", str(len(data) // 2))
    models.button("Pause", row).click()
    expect(row).to_contain_text("Paused")
    return row


def set_hub(models, address):
    field = models.page.get_by_label("Hub address")
    if not field.is_visible():
        models.page.get_by_text("Downloads come from").click()
    field.fill(address)
    field.press("Enter")
