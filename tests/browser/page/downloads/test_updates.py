"""A stored copy gives way to a newer one only when that is whole."""

from playwright.sync_api import expect

from tests.browser.page.downloads.helpers import SEEDS, expect_whole, set_hub, start
from tests.support.adapters import merged, random_pairs, save_peft
from tests.support.hub import Fault
from tests.support.library import (
    file_of,
    native_reply,
    sha256,
    speller,
)


def test_an_update_replaces_its_copy_once_whole_and_keeps_its_name(models, hub, data):
    old = file_of(speller(next(SEEDS)))
    start(models, hub, "updated.st", old)
    expect_whole(models, "updated.st", old)
    models.choose_from_menu("updated.st", "Rename")
    models.dialog.get_by_label("Name").fill("Mine")
    models.answer("Apply")
    models.expect_stored("Mine")

    hub.publish("owner/updated.st", {"updated.st": data})
    models.look_up("owner/updated.st")
    expect(models.dialog).to_contain_text("It has changed since you downloaded it")
    hub.faults.append(Fault(corrupt=True))
    models.answer("Download and load")
    row = models.row("updated.st")
    expect(row.get_by_role("alert")).to_contain_text("arrived damaged")
    assert sha256(old) in models.stored_hashes()
    models.button("Resume", row).click()
    expect(row).to_have_count(0)
    expect(models.button("More about updated.st")).to_have_count(0)
    expect_whole(models, "Mine", data)
    models.expect_stored("Mine")


def test_an_update_of_a_folder_goes_on_from_another_hub(models, hub):
    def folder():
        tensors = list(speller(next(SEEDS)).items())
        first, second = file_of(dict(tensors[::2])), file_of(dict(tensors[1::2]))
        return {
            "config.json": b'{"num_hidden_layers": 2}',
            "model-00001-of-00002.safetensors": first,
            "model-00002-of-00002.safetensors": second,
        }

    name = "moving/model-00001-of-00002.safetensors"
    hub.publish("owner/moving", folder())
    models.look_up("owner/moving")
    models.answer("Download and load")
    models.expect_stored(name)
    models.expect_in_use(name)

    newer = folder()
    config, first, second = newer.values()
    hub.publish("owner/moving", newer)
    hub.publish_on_modelscope("owner/moving", dict(reversed(newer.items())))
    models.look_up("owner/moving")
    expect(models.button("Download and load")).to_be_visible()
    hub.faults += [Fault(), Fault(hold_at=0.5)]
    models.answer("Download and load")
    arrived = len(config) + len(first) + len(second) // 2
    expect(models.row(name).get_by_role("progressbar")).to_have_attribute("value", str(arrived))
    models.button("Pause", models.row(name)).click()
    hub.blocked = True
    hub.starts.clear()
    set_hub(models, hub.modelscope_url)
    try:
        models.button("Resume", models.row(name)).click()
        expect(models.row(name)).to_have_count(0)
        assert {sha256(first), sha256(second)} <= set(models.stored_hashes())
        assert hub.starts == [len(second) // 2]
    finally:
        set_hub(models, hub.url)


def test_an_adapters_config_that_changes_at_the_same_size_is_fetched_again(models, hub, tmp_path):
    weights = speller(next(SEEDS))
    start(models, hub, "adapted.st", file_of(weights))
    models.expect_in_use("adapted.st")
    pairs = random_pairs(weights)
    for alpha in (16, 64):
        folder = save_peft(tmp_path / str(alpha), pairs, {"lora_alpha": alpha, "r": 4})
        hub.publish("owner/peft", {path.name: path.read_bytes() for path in folder.iterdir()})
        hub.starts.clear()
        models.look_up("owner/peft")
        models.answer("Download and apply")
        expect(models.button(f"alpha {alpha}")).to_be_enabled()
    assert hub.starts == []  # The unchanged weights were copied from the old item.
    models.expect_reply(native_reply(file_of(merged(weights, pairs, 64), "f32")))
