"""What is stored is known by its content, and stays until what replaces it is whole."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.page.test_models import HOLD_READS
from tests.support.adapters import keyed, merged, random_pairs, save_peft
from tests.support.chat import ChatPage, chat_context
from tests.support.hub import Fault, running_hub
from tests.support.library import Models, file_of, hub_setting, native_reply, sha256, speller

WEIGHTS = speller()
MODEL, NEWER = file_of(WEIGHTS), file_of(speller(1))


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def models(cpu_browser, site, hub):
    with chat_context(cpu_browser) as context:
        context.add_init_script(hub_setting(hub))
        yield Models(context.new_page()).visit(site.url)


def load(models, files, name):
    models.pick(files)
    models.answer("Load")
    models.expect_stored(name)
    models.expect_in_use(name)


def reply_with(pairs, alpha):
    return native_reply(file_of(merged(WEIGHTS, pairs, alpha), "f32"))


def test_sites_under_one_host_have_their_own_chats_and_prompt(cpu_browser, site, tmp_path):
    shutil.copytree(site.folder, tmp_path / "b")
    (tmp_path / "b/site.json").write_text(json.dumps({"version": 1, "system": "Of b."}))
    with chat_context(cpu_browser, python=False) as context:
        first = ChatPage(context.new_page(), site.url)
        first.send("In a")
        first.wait_until_stored("In a")
        exported = first.download("Export as JSON")
        first.go("Settings")
        first.page.get_by_label("System prompt").fill("Of a.")

        second = ChatPage(context.new_page(), f"{site.publish(tmp_path / 'b')}/")
        expect(second.page.get_by_text("Your chats will be listed here.")).to_be_visible()
        second.go("Settings")
        expect(second.page.get_by_label("System prompt")).to_have_value("Of b.")
        second.import_file(exported.replace("In a", "In b").encode())
        second.wait_until_stored("In b")
        for chat, title in [(first, "In a"), (second, "In b")]:
            chat.page.reload()
            expect(chat.titles).to_have_text([title])


@pytest.mark.full
def test_resume_follows_the_hub_that_is_set_now(models, hub):
    hub.publish("me/m", {"model.st": MODEL})
    models.look_up("me/m")
    expect(models.button("Download and load")).to_be_visible()
    hub.faults.append(Fault(hold_at=0.5))
    models.answer("Download and load")
    models.button("Pause").click()
    with running_hub() as mirror:
        mirror.publish("me/m", {"model.st": MODEL})
        setting = json.dumps({"version": 1, "value": mirror.url})
        models.page.evaluate("(setting) => { localStorage['rwkv-web.hub'] = setting }", setting)
        hub.blocked = hub.cdn_blocked = True
        models.page.reload()
        models.button("Resume").click()
        expect(models.page.get_by_text("is ready")).to_be_visible()
    assert models.stored_hashes() == [sha256(MODEL)]


@pytest.mark.full
def test_files_that_move_or_are_written_again_on_disk(models, tmp_path):
    model = tmp_path / "base.st"
    model.write_bytes(MODEL)
    load(models, model, "base.st")
    model.rename(tmp_path / "moved.st")

    lora = tmp_path / "rwkv-0.st"
    for seed in (1, 2):
        pairs = random_pairs(WEIGHTS, seed=seed)
        lora.write_bytes(file_of(keyed(pairs), "f32"))
        os.utime(lora, (seed, seed))
        models.pick(lora, "Add an adapter…")
        models.dialog.get_by_role("spinbutton").fill("8")
        models.answer("Apply")
        models.expect_stored("rwkv-0.st" if seed == 1 else "rwkv-0.st (2)")
        expect(models.button("alpha 8")).to_be_enabled()
        models.expect_reply(reply_with(pairs, 8))
    expect(models.button("Use both")).to_be_visible()

    models.show()
    models.button("Use Starter model").click()
    models.expect_in_use("Starter model")
    models.button("Use base.st").click()
    models.expect_in_use("base.st")
    models.expect_reply(reply_with(pairs, 8))
    models.show()
    models.current.get_by_label("Quantisation").select_option("nf4")
    models.button("Apply").click()
    expect(models.button("Apply")).to_have_count(0)
    models.expect_in_use("base.st")
    expect(models.alert).to_have_count(0)


@pytest.mark.full
def test_names_dates_strengths_and_a_model_given_as_something_else(models, tmp_path):
    (tmp_path / "my-tune").mkdir()
    (tmp_path / "my-tune/model.safetensors").write_bytes(MODEL)
    models.pick(tmp_path / "my-tune", "Choose a folder…")
    models.answer("Load")
    models.choose_from_menu("my-tune", "Rename")
    models.dialog.get_by_label("Name").fill("<i>Mine")
    models.answer("Apply")
    models.expect_in_use("<i>Mine")
    expect(models.library).to_contain_text(re.compile(r"\d, 20\d\d, \d+:\d\d"))

    for button in ("Add an adapter…", "Choose a state…"):
        models.pick({"whole.st": NEWER}, button)
        expect(models.dialog).to_contain_text("whole.st is a whole model")
        models.answer("OK")
    expect(models.library).not_to_contain_text("whole.st")

    pairs = random_pairs(WEIGHTS)
    folder = save_peft(tmp_path / "peft", pairs, {"lora_alpha": 16, "r": 4})
    models.pick(sorted(folder.iterdir()), "Add an adapter…")
    expect(models.button("alpha 16")).to_be_enabled()
    models.button("× 1").click()
    models.dialog.get_by_role("spinbutton", name="Strength").fill("0.5")
    models.answer("Apply")
    expect(models.button("× 0.5")).to_be_enabled()
    models.expect_stored("adapter_model.safetensors")
    models.page.reload()
    models.expect_in_use("<i>Mine")
    models.expect_reply(reply_with(pairs, 8))


@pytest.mark.full
def test_deleting_from_another_tab_or_during_a_load_and_reloading_during_one(models, site):
    load(models, {"first.st": MODEL}, "first.st")
    load(models, {"second.st": NEWER}, "second.st")

    models.page.workers[0].evaluate(HOLD_READS)
    models.button("Use first.st").click()
    models.page.workers[0].evaluate("held.promise")
    models.page.reload()
    models.expect_in_use("second.st")  # The load had not ended, and is not taken for a crash.
    expect(models.alert).to_have_count(0)

    models.page.workers[0].evaluate(HOLD_READS)
    models.button("Use first.st").click()
    models.page.workers[0].evaluate("held.promise")
    models.choose_from_menu("first.st", "Delete")
    models.answer("Delete")
    expect(models.button("More about first.st")).to_have_count(0)
    models.page.workers[0].evaluate("release()")
    expect(models.alert).to_contain_text("Could not load first.st")
    models.button("Dismiss", models.alert).click()

    other = Models(models.page.context.new_page()).visit(site.url)
    other.expect_in_use("second.st")
    models.choose_from_menu("second.st", "Delete")
    models.answer("Delete")
    models.answer("Load both")
    models.expect_in_use("Starter model")
    expect(other.button("More about second.st")).to_have_count(0)
    other.expect_reply(native_reply(NEWER))  # It has the weights, until it is opened again.
    other.page.reload()
    other.expect_in_use("Starter model")
