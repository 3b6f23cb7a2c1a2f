"""What is tuned is what chats, and no tab or change of model loses a run."""

import base64
import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.chat import chat_context
from tests.support.library import file_of, native_reply, speller
from tests.support.tune import ENDLESS, TunePage

SYSTEM = "Be brief."


@pytest.fixture
def tune(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        page = TunePage(context.new_page(), f"{site.url}#/tune")
        yield page
        assert not page.errors


def set_system_prompt(tune, text):
    tune.go("Settings")
    tune.page.get_by_role("textbox", name="System prompt").fill(text)


def test_a_state_under_a_system_prompt_and_then_a_lora_on_top_of_it(tune):
    set_system_prompt(tune, SYSTEM)
    tune.go("Tune")
    expect(tune.start).to_contain_text(f"Tuned stateNoneSystem prompt{SYSTEM}")
    tune.teach("Ahoy!", "sailor.jsonl")
    expect(tune.examples.locator("pre")).to_contain_text(f"System: {SYSTEM}")
    tune.run(60)
    replies = tune.compare("Hello")
    assert replies[0] != replies[1] == "Ahoy!"
    tune.button("Keep").click()
    expect(tune.result).to_contain_text("chats do not use it yet")

    tune.use_in_chat()
    assert tune.ask("Hello") == "Ahoy!"
    described = re.compile(r"Starter model \+ sailor-\d+-\d+-step60-state\.pth")
    expect(tune.chip).to_contain_text(described)
    expect(tune.turns.last).to_contain_text(described)
    tune.go("Tune")
    expect(tune.result).to_contain_text("This result is in use.")
    assert tune.compare() == replies

    set_system_prompt(tune, "Be long.")
    expect(tune.page.get_by_text("was tuned with another system prompt")).to_be_visible()
    tune.go("New chat")
    tune.button("Use the prompt it was tuned with").click()
    assert tune.ask("Hello") == "Ahoy!"
    tune.go("Settings")
    tune.button("Use the prompt it was tuned with").click()

    tune.go("Tune")
    tune.button("Start over").click()
    tune.dismiss()
    tune.page.get_by_text("More options").click()
    tune.set_number(re.compile("^Learning rate"), 0.5)
    tune.page.get_by_label("Method").select_option("lora")
    expect(tune.page.get_by_label("Learning rate", exact=True)).to_have_value("")
    expect(tune.start).to_contain_text("will work only together with sailor-")
    tune.teach("Good day.")
    tune.run(40)
    assert tune.compare(before="Before this run") == ["Ahoy!", "Good day."]

    whole = json.loads(tune.downloaded("Download it all as an assistant"))
    lora, state = (
        base64.b64decode(part["files"][0]["data"]) for part in (*whole["lora"], whole["state"])
    )
    elsewhere = native_reply(None, system=whole["system"], lora=[{"source": lora}], state=state)
    assert elsewhere == "Good day."

    tune.use_in_chat()
    assert tune.ask("Hello") == "Good day."
    tune.go("Models")
    tune.page.get_by_role("button", name="Stop using sailor-").click()
    notice = tune.page.get_by_role("status").filter(has_text="was tuned on top of sailor-")
    notice.get_by_role("button", name="Use sailor-").click()
    expect(tune.chip).to_contain_text("sailor-")
    tune.go("Tune")
    assert tune.compare(before="Before this run") == ["Ahoy!", "Good day."]
    tune.go_on(45)
    expect(tune.chip).not_to_contain_text("lora")
    expect(tune.training.get_by_role("alert")).to_have_count(0)

    tune.button("Make it an assistant").click()
    tune.page.get_by_role("dialog").get_by_label("Name").fill("Butler")
    tune.button("Save").click()
    expect(tune.picker.locator(":checked")).to_have_text("Butler")
    assert tune.ask("Hello") == "Good day."
    tune.go("Tune")
    tune.go_on(46)
    tune.models.show("assistants")
    expect(tune.page.get_by_role("listitem").filter(has_text="Butler")).to_contain_text("45-lora")


def test_a_result_in_place_of_a_sites_state_and_in_place_of_a_deleted_one(
    cpu_browser, site, tmp_path
):
    folder = shutil.copytree(site.folder, tmp_path / "site")
    (folder / "base.st").write_bytes(file_of(speller()))
    (folder / "own.safetensors").write_bytes(file_of(random_state(), "f32"))
    config = {"version": 1, "model": "base.st", "state": "own.safetensors"}
    (folder / "site.json").write_text(json.dumps(config))
    with chat_context(cpu_browser) as context:
        tune = TunePage(context.new_page(), f"{site.publish(folder)}/#/tune")
        tune.button("Start from the model alone").click()
        expect(tune.page.get_by_text("no longer uses own.safetensors")).to_be_visible()
        tune.button("Undo").click()
        expect(tune.chip).to_contain_text("base.st + own.safetensors")

        tune.teach("ahoy", "first.jsonl")
        tune.run(2)
        name = tune.result.locator("strong").inner_text()
        tune.button("Start over").click()
        tune.page.get_by_label("Method").select_option("lora")
        tune.button("Undo").click()
        expect(tune.page.get_by_label("Method")).to_have_value("state")
        tune.use_in_chat()
        tune.go("Models")
        tune.models.choose_from_menu(name, "Rename")
        tune.models.dialog.get_by_label("Name").fill("First")
        tune.models.answer("Apply")
        tune.go("Tune")
        expect(tune.result.locator("strong")).to_have_text("First")

        tune.button("Start over").click()
        tune.dismiss()
        tune.begin_run(ENDLESS)
        tune.stop()
        expect(tune.button("Go on")).to_be_focused()
        tune.use_in_chat()
        tune.go("Models")
        tune.models.choose_from_menu("First", "Delete")
        tune.models.answer("Delete")
        tune.go("Tune")
        expect(tune.training).to_contain_text("which is not stored in this browser")
        expect(tune.button("Go on")).to_be_disabled()
        expect(tune.button("Compare")).to_have_count(0)

        tune.go("Models")
        tune.button("Use own.safetensors").click()
        expect(tune.chip).to_contain_text("base.st + own.safetensors")
        tune.go("Tune")
        expect(tune.result).not_to_contain_text("press “Use in chat”")
        assert not tune.errors


def test_a_run_on_a_picked_file_goes_on_with_its_copy_but_not_a_namesakes_copy(tune, tmp_path):
    def pick(folder, keeps_copy, name="base.st"):
        tune.models.pick(tmp_path / folder / "base.st")
        tune.models.dialog.get_by_role("checkbox", name="Keep a copy").set_checked(keeps_copy)
        tune.models.answer("Load")
        tune.models.expect_in_use(name)
        tune.go("Tune")

    for seed, folder in enumerate(["own", "namesake"]):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "base.st").write_bytes(file_of(speller(seed)))
        os.utime(tmp_path / folder / "base.st", (seed, seed))

    pick("own", keeps_copy=False)
    tune.teach("ahoy")
    tune.begin_run(ENDLESS)
    steps = tune.stop()

    tune.page.reload()
    tune.models.wait_until_ready()
    pick("namesake", keeps_copy=True)
    expect(tune.button("Go on")).to_be_disabled()
    pick("own", keeps_copy=True, name="base.st (2)")
    expect(tune.button("Go on")).to_be_enabled()

    tune.go("Models")
    tune.button("Use base.st").click()
    tune.go("Tune")
    tune.button("Switch to it").click()
    tune.go_on(steps + 2)


def test_a_second_tab_follows_the_run_and_cannot_undo_it(tune, site):
    tune.teach("Ahoy!")
    tune.begin_run(ENDLESS)
    steps = tune.stop()
    other = TunePage(tune.page.context.new_page(), f"{site.url}#/tune")
    expect(other.status).to_contain_text(f"Step {steps} of")

    tune.button("Go on").click()
    expect(other.status).to_contain_text("Running in another tab")
    expect(other.button("Go on")).to_be_disabled()
    expect(other.button("Start over")).to_have_count(0)
    steps = tune.stop() + 5
    tune.go_on(steps)
    other.expect_finished(steps)
    assert other.downloaded() == tune.downloaded()

    other.button("Start over").click()
    expect(tune.result).to_have_count(0)
    tune.run(3)
    other.button("Undo").click()
    expect(other.page.get_by_text("another has begun since")).to_be_visible()
    other.expect_finished(3)

    tune.button("Start over").click()
    tune.begin_run(ENDLESS)
    expect(other.status).to_have_text("Running in another tab")
    tune.page.close()
    expect(other.status).to_contain_text("Interrupted before anything was saved")
    other.go_on(2)
    assert not other.errors


def test_a_change_of_model_asks_before_it_stops_a_run(tune):
    weights = speller()
    tune.create("Speller")
    tune.load("base.st", file_of(weights))
    tune.add_adapter("lora.st", file_of(keyed(random_pairs(weights)), "f32"), alpha=8)
    tune.go("Assistants")
    tune.button("Use Default").click()
    expect(tune.chip).to_contain_text("Starter model")
    tune.go("Tune")
    tune.teach("Ahoy!")
    tune.begin_run(ENDLESS)
    expect(tune.status).to_contain_text("left")

    for view, button in [("Models", "Use base.st"), ("Assistants", "Use Speller")]:
        tune.go(view)
        tune.button(button).click()
        expect(tune.models.dialog).to_contain_text("This change stops the tuning run")
        tune.models.answer("Cancel")
    tune.go("Tune")
    expect(tune.status).to_contain_text("left")

    tune.go("Assistants")
    tune.button("Use Speller").click()
    tune.models.answer("Stop the run")
    expect(tune.chip).to_contain_text("Speller · base.st + lora.st")
    tune.go("Tune")
    expect(tune.status).to_contain_text("Stopped")
    tune.button("Switch to it").click()
    expect(tune.button("Go on")).to_be_enabled()
