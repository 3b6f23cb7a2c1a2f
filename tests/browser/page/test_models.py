"""Opening files in the page, and what can be changed about a loaded model."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.adapters import keyed, merged, random_pairs, random_state
from tests.support.hub import running_hub
from tests.support.library import (
    CATALOGUE,
    Models,
    file_of,
    hub_setting,
    native_reply,
    sha256,
    speed_setting,
    speller,
)

WEIGHTS = speller()
MODEL = file_of(WEIGHTS)

# Reading the second half of a file waits for `release()`.
HOLD_READS = """() => {
  const { slice, arrayBuffer } = Blob.prototype;
  const gate = Promise.withResolvers();
  globalThis.held = Promise.withResolvers();
  globalThis.release = () => gate.resolve(Object.assign(Blob.prototype, { slice, arrayBuffer }));
  Blob.prototype.slice = function (start, end) {
    return Object.assign(slice.call(this, start, end), { late: start > this.size / 2 });
  };
  Blob.prototype.arrayBuffer = async function () {
    if (this.late) await Promise.all([held.resolve(), gate.promise]);
    return arrayBuffer.call(this);
  };
}"""
REFUSE_STORAGE = """
const refuse = () => { throw new DOMException("The operation is insecure.", "SecurityError") };
navigator.storage.getDirectory = async () => refuse();
indexedDB.open = refuse;
"""
# An adapter that claims to be hardware, on a device with this many GiB.
DEVICE = """
Object.defineProperty(navigator, "deviceMemory", { value: %s });
navigator.gpu.requestAdapter = async () => ({ info: { vendor: "a", architecture: "b" } });
"""


@pytest.fixture(scope="module")
def hub():
    with running_hub() as hub:
        yield hub


def new_context(browser, hub, **options):
    context = browser.new_context(service_workers="block", reduced_motion="reduce", **options)
    context.set_default_timeout(90_000)
    context.add_init_script(hub_setting(hub))
    return context


@pytest.fixture(scope="module")
def shared(cpu_browser, site, hub):
    with new_context(cpu_browser, hub) as context:
        yield Models(context.new_page()).visit(site.url)


@pytest.fixture
def models(shared):
    yield shared
    shared.page.keyboard.press("Escape")


def load(models, name, data):
    models.pick({name: data})
    models.answer("Load")
    models.expect_in_use(name)
    models.expect_stored(name)


def test_a_file_is_described_before_it_loads(models):
    models.pick({"<i>mine.st": MODEL})
    expect(models.dialog.get_by_role("definition").first).to_have_text("RWKV-7")
    names = models.dialog.get_by_role("term").all_inner_texts()
    facts = dict(zip(names, models.dialog.get_by_role("definition").all_inner_texts(), strict=True))
    assert facts["Container"] == "safetensors"
    assert facts["Dialect"] == "blinkdl"
    assert facts["Tokenizer"] == "bytes"
    assert "2 layers, width 64, vocabulary 256" in facts["Sizes"]
    assert facts["Types"].split() == ["BF16", "×", str(len(WEIGHTS))]
    assert facts["File size"].split() == [str(round(len(MODEL) / 1000)), "kB"]
    expect(models.dialog.get_by_role("radio", name=re.compile(r"As stored.*kB"))).to_be_checked()
    expect(models.current.get_by_role("heading")).to_have_text("Starter model")
    models.expect_accessible()

    models.page.keyboard.press("Enter")
    models.expect_in_use("<i>mine.st")
    models.expect_stored("<i>mine.st")
    assert sha256(MODEL) in models.stored_hashes()
    expect(models.library).to_contain_text(re.compile(r"used, about .* free"))
    for scheme in ("dark", "light"):
        models.page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        models.expect_accessible()
    models.expect_reply(native_reply(MODEL))


def test_a_bad_file_leaves_the_model_and_the_library_as_they_were(models):
    load(models, "good.st", MODEL)
    before = models.stored_hashes()
    for name, data, cause in [
        ("page.pth", b"<!DOCTYPE html><p>Sign in", "an HTML page"),
        ("half.st", MODEL[: len(MODEL) // 2], "cut off"),
        ("empty.gguf", b"", "is empty"),
    ]:
        models.pick({name: data})
        expect(models.dialog.get_by_role("alert")).to_contain_text(cause)
        models.answer("OK")

    # This one's header is sound, so it fails in mid-load.
    broken = {**WEIGHTS, "blocks.1.ln1.bias": WEIGHTS["blocks.1.ln1.bias"] * float("nan")}
    models.pick({"nan.st": file_of(broken, "f32")})
    models.answer("Load")
    expect(models.alert).to_contain_text(re.compile("Could not load nan.st.*blocks.1.ln1.bias"))
    models.button("Dismiss", models.alert).click()
    models.expect_in_use("good.st")
    assert sorted(models.stored_hashes()) == sorted(before)
    models.expect_reply(native_reply(MODEL))


def test_cancel_in_mid_load_goes_back_to_the_model_before(models):
    load(models, "before.st", MODEL)
    models.pick({"slow.st": file_of(speller(1))})
    expect(models.button("Load")).to_be_visible()
    worker = next(w for w in models.page.workers if w.url.endswith("rwkv-web-worker.js"))
    worker.evaluate(HOLD_READS)
    models.answer("Load")
    worker.evaluate("held.promise")
    models.button("Cancel").click()
    worker.evaluate("release()")
    models.expect_in_use("before.st")
    expect(models.alert).to_have_count(0)
    expect(models.library).not_to_contain_text("slow.st")
    models.expect_reply(native_reply(MODEL))


def test_a_drop_opens_a_file_in_any_view(models):
    models.show("")
    models.drop("dropped.st", MODEL)
    models.dialog.get_by_label("Keep a copy").uncheck()
    models.answer("Load")
    models.expect_in_use("dropped.st")
    expect(models.library).not_to_contain_text("dropped.st")


def test_a_folder_is_picked_or_dropped(models, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(MODEL)
    (tmp_path / "config.json").write_text('{"num_hidden_layers": 2}')
    (tmp_path / "optimizer.pt").write_bytes(b"A trainer's file")
    (tmp_path / "step-1").mkdir()
    (tmp_path / "step-1/model.safetensors").write_bytes(MODEL)

    devtools = models.page.context.new_cdp_session(models.page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 20, "data": data})
    expect(models.dialog).to_contain_text("RWKV-7")
    models.answer("Cancel")

    models.pick(tmp_path, "Choose a folder…")
    models.answer("Load")
    models.expect_in_use(tmp_path.name)
    models.expect_stored(tmp_path.name)
    assert sha256(b"A trainer's file") not in models.stored_hashes()


def test_a_model_with_no_tokenizer_asks_for_a_vocabulary_once(models, tmp_path):
    data = file_of(speller(vocab=300))
    vocabulary = json.dumps(
        {str(id): [id % 256] * (1 + id // 256) for id in range(1, 300)}
    ).encode()
    (tmp_path / "odd.st").write_bytes(data)
    models.pick(tmp_path / "odd.st")
    models.dialog.get_by_role("radio", name="int8").check()
    models.answer("Load")
    models.expect_stored("odd.st")
    expect(models.alert).to_contain_text("needs a vocabulary file")
    models.pick({"vocab.json": vocabulary}, "Choose a vocabulary…")
    models.expect_stored("vocab.json")
    expect(models.alert).to_have_count(0)

    models.button("Use Starter model").click()
    models.expect_in_use("Starter model")
    models.button("Use odd.st").click()
    models.expect_in_use("odd.st")
    expect(models.alert).to_have_count(0)

    # Choosing the file again is as good as using its copy.
    models.button("Use Starter model").click()
    models.expect_in_use("Starter model")
    models.pick(tmp_path / "odd.st")
    expect(models.dialog.get_by_role("radio", name="int8")).to_be_checked()
    models.answer("Load")
    models.expect_in_use("odd.st")
    models.expect_reply(native_reply(data, tokenizer=vocabulary, quant="int8"))


def test_adapter_state_and_quantisation_apply_and_come_back_after_a_reload(models, hub):
    pairs = random_pairs(WEIGHTS)
    state = file_of({name: 8 * value for name, value in random_state().items()}, "f32")
    adapted = file_of(merged(WEIGHTS, pairs, alpha=8), "f32")
    replies = [native_reply(MODEL), native_reply(adapted), native_reply(adapted, state=state)]
    assert len(set(replies)) == 3
    load(models, "base.st", MODEL)

    models.pick({"other.st": file_of(keyed(random_pairs(speller(width=32))))}, "Add an adapter…")
    expect(models.dialog.get_by_role("alert")).to_contain_text("other.st")
    models.answer("OK")
    expect(models.library).not_to_contain_text("other.st")

    hub.publish("owner/lora", {"lora.st": file_of(keyed(pairs), "f32")})
    models.look_up("owner/lora")
    expect(models.dialog).to_contain_text("LoRA adapter. It will be applied to base.st.")
    models.answer("Download and apply")
    models.dialog.get_by_role("spinbutton", name="Alpha").fill("8")
    models.answer("Apply")
    expect(models.button("alpha 8")).to_be_enabled()
    models.expect_reply(replies[1])

    models.pick({"state.safetensors": state}, "Choose a state…")
    models.expect_stored("state.safetensors")
    models.expect_accessible()
    models.page.reload()
    models.expect_in_use("base.st")
    models.expect_reply(replies[2])

    models.show()
    models.button("Stop using state.safetensors").click()
    expect(models.current).not_to_contain_text("state.safetensors")
    models.drop("dropped.safetensors", state)
    expect(models.dialog).to_contain_text("Tuned state. It will be applied to base.st.")
    models.answer("Apply")
    models.expect_stored("dropped.safetensors")
    models.expect_reply(replies[2])

    models.show()
    models.button("Stop using dropped.safetensors").click()
    models.choose_from_menu("lora.st", "Delete")
    models.answer("Delete")
    expect(models.page.locator("main")).not_to_contain_text("lora.st")
    models.expect_reply(replies[0])

    models.show()
    size = models.current.get_by_text("in memory")
    before = size.inner_text()
    models.current.get_by_label("Quantisation").select_option("nf4")
    models.button("Apply").click()
    expect(size).not_to_have_text(before)
    models.expect_reply(native_reply(MODEL, quant="nf4"))


def test_records_of_a_later_version_are_left_alone(models):
    records = models.page.evaluate(
        """async () => {
          const done = (job) => new Promise((ok) => (job.onsuccess = () => ok(job.result)));
          const database = await done(indexedDB.open("rwkv-web-library"));
          const store = database.transaction("items", "readwrite").objectStore("items");
          await done(store.put({ id: "later", version: 2, name: "From the future" }));
          return done(store.getAll());
        }"""
    )
    assert all(record["version"] for record in records)
    load(models, "present.st", MODEL)
    expect(models.library).not_to_contain_text("From the future")


def test_refused_storage_says_so_and_files_still_run(cpu_browser, site, hub):
    hub.publish("owner/private-window", {"remote.st": MODEL})
    with new_context(cpu_browser, hub) as context:
        context.add_init_script(REFUSE_STORAGE)
        models = Models(context.new_page()).visit(f"{site.url}#/models")
        expect(models.library).to_contain_text("does not let the page store files")
        models.look_up("owner/private-window")
        models.answer("Load")
        models.expect_in_use("remote.st")
        models.pick({"picked.st": MODEL})
        models.answer("Load")
        models.expect_in_use("picked.st")
        models.expect_reply(native_reply(MODEL))


@pytest.mark.parametrize(
    ("gibibytes", "smallest", "best", "cramped"),
    [
        pytest.param(8, 900, r"2.9B.*over 50\stokens/s", [], marks=pytest.mark.full),
        (2, 900, r"0.4B.*over 50\stokens/s", ["May not fit", "May not fit"]),
        (8, 45, r"0.4B.*about 20\stokens/s", []),
        pytest.param(8, 2.6, r"0.1B.*about 3\stokens/s", [], marks=pytest.mark.full),
    ],
)
def test_the_recommendation_follows_the_device(
    browser, site, hub, gibibytes, smallest, best, cramped
):
    with new_context(browser, hub) as context:
        context.add_init_script(DEVICE % gibibytes + speed_setting("gpu a b", smallest))
        context.route("**/rwkv-web-worker.js", lambda route: route.abort())
        page = context.new_page()
        page.goto(f"{site.url}#/models")
        offered = page.get_by_role("region", name="Download a model").get_by_role("listitem")
        expect(offered.filter(has_text="Recommended")).to_contain_text(re.compile(best))
        expect(offered.locator(".badge.warning")).to_have_text(cramped)
        expect(page.get_by_role("alert")).to_contain_text("The page could not start")


def test_the_offer_is_measured_once_for_each_processor(cpu_browser, site, hub):
    with new_context(cpu_browser, hub) as context:
        context.add_init_script(speed_setting("gpu since removed", 900))
        models = Models(context.new_page()).visit(site.url)
        offer = models.page.get_by_role("region", name="Get a real model")
        expect(offer).to_contain_text(re.compile(r"Expect \w+ [\d.]+\stokens/s on this device"))
        expect(offer.get_by_role("button")).to_be_enabled()
        read = "JSON.parse(localStorage['rwkv-web.speeds']).value"
        first = models.page.evaluate(read)
        assert (first["processor"], first["speeds"].keys()) == ("cpu alone", CATALOGUE.keys())

        models.show()
        expect(models.page.get_by_text("tokens/s")).to_have_count(len(CATALOGUE))
        assert models.page.evaluate(read) == first


@pytest.mark.full
def test_a_small_phone_in_chinese_is_proposed_a_quantisation(browser, site, hub):
    weights = speller(width=256)
    data = file_of(weights)
    phone = {"viewport": {"width": 360, "height": 700}, "locale": "zh-CN", "has_touch": True}
    with new_context(browser, hub, **phone) as context:
        context.add_init_script(DEVICE % (0.9 * len(data) / 0.4 / 2**30))
        models = Models(context.new_page()).visit(f"{site.url}#/models")
        models.pick({f"{'long-name-' * 8}.st": data}, "选择文件…")
        expect(models.dialog.get_by_role("radio", name="int8")).to_be_checked()
        expect(models.dialog).to_contain_text("建议使用 int8")
        models.answer("加载")
        expect(models.page.get_by_label("量化")).to_have_value("int8")
        expect(models.page.get_by_label("量化")).to_be_enabled()
        models.expect_accessible()
        overflow = "(view) => view.scrollWidth - view.clientWidth"
        assert models.page.locator(".page").evaluate(overflow) == 0

        # There is no room for two, so the first is unloaded before the second turns out bad.
        weights["blocks.1.ln1.bias"] *= float("nan")
        models.pick({"nan.st": file_of(weights, "f32")}, "选择文件…")
        models.answer("加载")
        models.alert.get_by_role("button", name="换回 long-name").click()
        expect(models.page.get_by_label("量化")).to_be_enabled()
        expect(models.page.get_by_label("量化")).to_have_value("int8")
