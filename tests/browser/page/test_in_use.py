"""The page says what is in use, and what is missing."""

import base64
import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.chat import AssistantsPage, chat_context
from tests.support.library import file_of, native_reply, speller

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)
STATE = file_of(random_state(), "f32")


@pytest.fixture
def page(cpu_browser, site, tmp_path):
    """A site that publishes a model named base.st, and cuts its replies to three tokens."""
    folder = shutil.copytree(site.folder, tmp_path / "site")
    (folder / "base.st").write_bytes(file_of(speller(1)))
    config = {"version": 1, "model": "base.st", "defaults": {"max_tokens": 3}}
    (folder / "site.json").write_text(json.dumps(config))
    with chat_context(cpu_browser) as context:
        page = AssistantsPage(context.new_page(), f"{site.publish(folder)}/")
        yield page
        assert not page.errors


def test_names_follow_the_library_and_a_file_without_a_copy_is_missed(page):
    models = page.models
    models.pick({"base.st": MODEL})
    models.answer("Load")
    models.expect_in_use("base.st (2)")
    expect(models.button("In use", models.library)).to_have_count(1)
    models.expect_reply(native_reply(MODEL))  # whole, so without the site's defaults

    models.show()
    models.choose_from_menu("base.st (2)", "Rename")
    models.dialog.get_by_label("Name").fill("Mine")
    models.answer("Apply")
    expect(page.chip).to_contain_text("Mine")

    name = "adapter_model.safetensors"
    for seed in (1, 2):
        models.pick(
            {name: file_of(keyed(random_pairs(WEIGHTS, seed=seed)), "f32")}, "Add an adapter…"
        )
        models.dialog.get_by_role("spinbutton").fill("8")
        models.answer("Apply")
        expect(page.chip).to_contain_text(f"Mine + {name}")
    page.button("Use both").click()
    expect(page.chip).to_contain_text(f"Mine + {name} (2) + {name}")
    page.add_state("calm.safetensors", STATE)
    page.go("New chat")
    page.choose("System prompt")
    models.dialog.get_by_role("textbox").fill("<b>Hush</b>")
    models.answer("Save")
    page.ask("Hello")
    expect(page.turns.last).to_contain_text(f"Mine + {name} (2) + {name} + calm.safetensors")
    page.chip.click()
    details = page.page.locator(":popover-open")
    expect(details).to_contain_text("Tuned statecalm.safetensorsSystem prompt<b>Hush</b>")
    page.expect_accessible()
    page.page.keyboard.press("Escape")

    models.pick({"passing.st": file_of(speller(2))})
    models.dialog.get_by_role("checkbox", name="Keep a copy").uncheck()
    models.answer("Load")
    models.expect_in_use("passing.st")
    page.page.reload()
    expect(models.alert).to_contain_text("no copy of passing.st")
    expect(models.alert).to_contain_text(f"in use now is Mine + {name} (2)")


def test_an_assistant_is_imported_once_and_whole_and_says_what_it_lacks(page):
    models = page.models
    page.create("Calm")
    page.add_state("calm.safetensors", STATE)
    page.go("New chat")
    page.ask("Hello")
    page.go("Assistants")
    exported = json.loads(page.download("Export", "More about Calm"))
    rows = page.page.locator("main").get_by_role("listitem")

    def drop(assistant, words):
        models.drop("calm.json", json.dumps(assistant).encode())
        expect(page.page.get_by_text(words)).to_be_visible()
        page.dismiss()

    drop(exported, "“Calm” is already here")
    cut_off = json.loads(json.dumps(exported))
    file = cut_off["state"]["files"][0]
    file["data"] = file["data"][:4000]
    drop(cut_off, "Nothing was imported from calm.json")
    adapter = file_of(keyed(random_pairs(speller(width=128))), "f32")
    files = [{"name": "wide.st", "data": base64.b64encode(adapter).decode()}]
    misfit = {"name": "wide.st", "alpha": 8, "files": files}
    drop(exported | {"lora": [misfit]}, "Nothing was imported from calm.json")
    drop(exported | {"state": misfit}, "Nothing was imported from calm.json")
    expect(rows).to_have_count(2)
    drop(exported | {"system": "Whisper."}, "Imported “Calm (2)”")
    drop(exported | {"system": "Whisper."}, "“Calm (2)” is already here")
    expect(rows.last).to_contain_text("base.st + calm.safetensors (2) · “Whisper.”")

    page.button("Use Default").click()
    models.show()
    models.choose_from_menu("calm.safetensors", "Delete")
    models.answer("Delete")
    page.go("Assistants")
    expect(rows.nth(1)).to_contain_text("this browser no longer has calm.safetensors")
    page.go("Hello")
    expect(page.page.get_by_text("which needs calm.safetensors. That is no longer")).to_be_visible()
    page.button("Use it without").click()
    expect(page.chip).to_have_text("Calm · base.stCPU")


def test_an_assistant_is_checked_against_its_model_though_another_is_loaded(page):
    page.load("mine.st", MODEL)
    page.create("Mine")
    page.go("Assistants")
    exported = json.loads(page.download("Export", "More about Mine"))
    page.load("other.st", file_of(speller(width=128)))

    def embedded(name, data):
        return {"name": name, "files": [{"name": name, "data": base64.b64encode(data).decode()}]}

    def adapter(weights):
        return embedded("lora.st", file_of(keyed(random_pairs(weights)), "f32")) | {"alpha": 8}

    # Its layout cannot be told, and nothing asks for an adapter's.
    whole_tensors = random_state() | {"ln_out.bias": WEIGHTS["ln_out.bias"] + 1}
    faults = [
        ({"lora": [adapter(speller(width=128))]}, "lora.st"),
        ({"state": embedded("state.pth", STATE[:3000])}, "state.pth"),
        ({"tokenizer": embedded("vocab.txt", b"1 'a' 1\n2 'b")}, "vocab.txt"),
        ({"tokenizer": "world"}, "65,5"),
        ({"lora": [embedded("whole.st", file_of(whole_tensors, "f32"))]}, "whole.st"),
    ]
    for fault, cause in faults:
        page.models.drop("mine.json", json.dumps(exported | fault).encode())
        expect(page.page.get_by_text("Nothing was imported")).to_contain_text(cause)
        page.dismiss()

    # This adapter fits the assistant's model, and not the one that is loaded.
    page.models.drop("mine.json", json.dumps(exported | {"lora": [adapter(WEIGHTS)]}).encode())
    expect(page.page.get_by_text("Imported “Mine (2)”")).to_be_visible()
