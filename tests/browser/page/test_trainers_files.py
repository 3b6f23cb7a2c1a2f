"""Files as trainers save them, picked or fetched in the page."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, pissa_files, random_pairs, random_state
from tests.support.library import Models, file_of, native_reply, speller

WEIGHTS = speller()
UNMERGED = file_of(WEIGHTS | keyed(random_pairs(WEIGHTS)) | {"vit.<b>.weight": np.ones((2, 2))})

pytestmark = pytest.mark.filterwarnings("ignore::rwkv_web.LoadWarning")


@pytest.fixture(scope="module")
def models(cpu_browser, site):
    with cpu_browser.new_context(service_workers="block") as context:
        context.set_default_timeout(90_000)
        yield Models(context.new_page()).visit(site.url)


@pytest.mark.full
def test_a_model_with_unmerged_pairs_asks_for_their_alpha_and_warns_of_the_rest(models):
    models.pick({"final.st": UNMERGED})
    models.answer("Load")
    expect(models.dialog).to_contain_text("never merged")
    models.dialog.get_by_label("Alpha", exact=True).fill("12")
    models.answer("Apply")
    models.expect_in_use("final.st")
    models.expect_stored("final.st")
    expect(models.button("alpha 12")).to_be_visible()
    models.page.reload()
    models.expect_in_use("final.st")

    warning = models.page.get_by_role("status").filter(has_text="vit.<b>.weight")
    expect(warning).to_be_visible()
    models.expect_accessible()
    models.expect_reply(native_reply(UNMERGED, lora_alpha=12))
    models.button("Dismiss", warning).click()
    expect(warning).to_have_count(0)


def test_pissa_is_picked_with_its_second_file_or_fetched_with_it(models, site, tmp_path):
    file, start, _ = pissa_files(WEIGHTS, tmp_path / "run", deviation=0.1)
    model = file_of(WEIGHTS)
    reply = native_reply(model, lora=[{"source": file}])
    assert reply != native_reply(model)
    models.pick({"base.st": model})
    models.answer("Load")
    models.expect_in_use("base.st")

    models.pick({path.name: path.read_bytes() for path in (start, file)})
    models.answer("Apply")
    expect(models.current).to_contain_text(file.name)
    models.expect_reply(reply)
    models.show()
    models.button(f"Stop using {file.name}").click()
    expect(models.current).not_to_contain_text(file.name)

    models.look_up(f"{site.publish(file.parent).rstrip('/')}/{file.name}")
    models.answer("Download and apply")
    expect(models.current).to_contain_text(file.name)
    models.expect_reply(reply)


def test_the_converter_asks_for_the_alpha_too(models):
    models.show("convert")
    with models.page.expect_file_chooser() as chooser:
        models.page.get_by_role("button", name="Choose files").first.click()
    chooser.value.set_files([{"name": "final.st", "mimeType": "", "buffer": UNMERGED}])
    expect(models.alert).to_contain_text("never merged")
    field = models.page.get_by_label("Alpha of the model\u2019s own LoRA", exact=True)
    field.fill("12")
    field.press("Enter")
    expect(models.page.get_by_text("final-converted.st")).to_be_visible()


def test_a_state_that_does_not_show_its_layout_is_asked_about_once(models):
    model = file_of(WEIGHTS)
    heads, size = WEIGHTS["blocks.0.att.r_k"].shape
    layers = sum(name.endswith(".ln1.bias") for name in WEIGHTS)
    state = file_of({n: 8 * t for n, t in random_state(layers, heads, size).items()}, "f16")
    replies = [native_reply(model, state=state, layout=each) for each in ("web-rwkv", "canonical")]
    assert replies[0] != replies[1]
    models.show()
    models.pick({"plain.st": model})
    models.answer("Load")
    models.expect_in_use("plain.st")

    models.pick({"role.safetensors": state})
    models.answer("Apply")
    expect(models.dialog).to_contain_text("Which program wrote this file?")
    models.expect_accessible()
    models.answer("web-rwkv or ai00")
    expect(models.current).to_contain_text("role.safetensors")
    models.expect_stored("role.safetensors")
    models.page.reload()
    models.expect_in_use("plain.st")
    models.expect_reply(replies[0])

    # Version 0.1.0 stored no answer, and read a file of this name as a trainer's.
    models.page.evaluate(
        """() => {
          for (const key of Object.keys(localStorage)) {
            localStorage[key] = localStorage[key].replaceAll(',"layout":"web-rwkv"', "");
          }
        }"""
    )
    models.page.reload()
    models.show()
    models.expect_in_use("plain.st")
    models.expect_reply(replies[1])
