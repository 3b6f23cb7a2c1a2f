"""The Convert view and the client's `convert`, against the same conversion outside the browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

import rwkv_web
from rwkv_web.cli.static_site.server import find_in
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.browser import serving
from tests.support.library import drop_on
from tests.support.weights import random_weights, save_safetensors

# No test can work the system's dialog. This gives a real folder's handle in its place.
FOLDER_PICKER = """() => { window.showDirectoryPicker = async () =>
  (await navigator.storage.getDirectory()).getDirectoryHandle("picked", { create: true }) }"""
WRITE_INTO_FOLDER = """async (name) => {
  const file = await (await showDirectoryPicker()).getFileHandle(name, { create: true });
  await new Blob(["mine"]).stream().pipeTo(await file.createWritable());
}"""
STALL_ONCE = """() => {
  const { prototype } = WritableStreamDefaultWriter, { write } = prototype;
  prototype.write = function (bytes) {
    prototype.write = write;
    return write.call(this, bytes).then(() => new Promise(() => (window.stalled = true)));
  };
}"""
STORED = """async () => {
  const files = {};
  async function walk(folder) {
    for await (const entry of folder.values()) {
      if (entry.kind === "directory") await walk(entry);
      else files[entry.name] = [...new Uint8Array(await (await entry.getFile()).arrayBuffer())];
    }
  }
  await walk(await navigator.storage.getDirectory());
  return files;
}"""


def natively(model, output, **options):
    with ThreadPoolExecutor() as pool:  # Playwright holds this thread's event loop.
        result = pool.submit(asyncio.run, rwkv_web.convert(model, output, **options)).result()
    return {Path(file.name).name: Path(file.name).read_bytes() for file in result.files}


class View:
    def __init__(self, page):
        self.page = page
        self.output = page.get_by_role("region", name="Output")
        self.status = self.output.get_by_role("status")

    def pick(self, path, group="Model, adapter or state"):
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("group", name=group).get_by_role("button", name="Choose").click()
        chooser.value.set_files(path)

    def select(self, label, value):
        self.page.get_by_label(label, exact=True).select_option(value)

    def convert(self):
        expect(self.status).to_have_text("Ready.")
        self.output.get_by_role("button", name="Convert").click()

    def convert_into_folder(self):
        self.page.evaluate(FOLDER_PICKER)
        expect(self.status).to_have_text("Ready.")
        self.output.get_by_role("button", name="Save in a folder").click()

    def downloaded(self, action):
        with self.page.expect_download() as download:
            action()
        return {download.value.suggested_filename: download.value.path().read_bytes()}


@pytest.fixture(scope="module")
def offline_page(cpu_browser, built_site):
    """The server is gone before the view is first opened."""
    with cpu_browser.new_context() as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        with serving(lambda name: find_in(built_site, name)) as url:
            page.goto(f"{url}?backend=cpu")
            expect(page.locator("html[data-backend]")).to_be_attached()
            page.evaluate(
                """navigator.serviceWorker.controller ? null : new Promise((resolve) =>
                  navigator.serviceWorker.addEventListener("controllerchange", () => resolve()))"""
            )
        context.set_offline(True)
        page.get_by_role("link", name="Convert").click()
        yield page


@pytest.fixture
def view(offline_page):
    """The view must never open the dialog for saving a file, which empties the chosen one."""
    offline_page.evaluate("() => { window.showSaveFilePicker = () => (window.asked = true) }")
    view = View(offline_page)
    view.select("Format", "st")
    yield view
    remove = offline_page.get_by_role("button", name="Remove")
    while remove.count():
        remove.first.click()
    assert not offline_page.evaluate("window.asked")


def test_a_failure_or_a_cancel_leaves_no_file(view, tmp_path):
    (tmp_path / "page.pth").write_text("<!doctype html><title>Sign in</title>")
    view.pick(tmp_path / "page.pth")
    expect(view.output.get_by_role("alert")).to_contain_text("is an HTML page")
    expect(view.output.get_by_role("button", name="Convert")).to_be_disabled()

    before = view.page.evaluate(STORED)
    weights = random_weights("7")
    view.pick(save_safetensors(weights, tmp_path / "seven.safetensors"))
    view.page.evaluate(STALL_ONCE)
    view.convert()
    view.page.wait_for_function("() => window.stalled")
    view.output.get_by_role("button", name="Cancel").click()
    expect(view.status).to_have_text("Cancelled. Nothing was kept.")
    assert view.page.evaluate(STORED).keys() <= before.keys()

    weights["head.weight"][3, 3] = 2**20
    view.pick(save_safetensors(weights, tmp_path / "loud.safetensors"))
    view.convert_into_folder()
    expect(view.output.get_by_role("alert")).to_contain_text("head.weight holds the value")
    assert view.page.evaluate(STORED).keys() <= before.keys()


def test_a_file_in_the_picked_folder_is_never_touched(view, tmp_path):
    view.page.evaluate(FOLDER_PICKER)
    view.page.evaluate(WRITE_INTO_FOLDER, "Mine.ST")
    before = view.page.evaluate(STORED)
    view.pick(save_safetensors(random_weights("7"), tmp_path / "mine.safetensors"))
    view.convert_into_folder()
    expect(view.output.get_by_role("alert")).to_contain_text("holds Mine.ST already")
    assert view.page.evaluate(STORED) == before and bytes(before["Mine.ST"]) == b"mine"


def test_a_layout_that_the_file_leaves_open_is_asked_for(view, tmp_path):
    source = tmp_path / "unnamed.bin"
    save_safetensors(random_weights("7", ranks=dict.fromkeys("wavg", 64)), source, "f16")
    view.pick(source)
    expect(view.output.get_by_role("alert")).to_contain_text("“Layout of the input”")
    view.select("Layout of the input", "canonical")
    expected = natively(source, tmp_path / "unnamed.st", layout="canonical")
    assert view.downloaded(view.convert) == expected


def test_a_dropped_file_goes_to_the_field_under_it(view):
    more = view.page.locator(".convert details").first
    more.evaluate("(details) => (details.open = true)")
    model, lora = (view.page.get_by_role("group", name=name) for name in ("Model,", "LoRA to"))
    drop_on(view.output, "base.pth", b"one")
    drop_on(lora.get_by_role("button"), "mine.pth", b"two")
    expect(lora).to_contain_text("mine.pth")
    expect(model).to_contain_text("base.pth")
    more.evaluate("(details) => (details.open = false)")
    more.locator("[aria-label=Remove]").dispatch_event("click")


def test_it_writes_into_the_folder_that_was_picked(view, tmp_path):
    source = save_safetensors(random_weights("6", width=32), tmp_path / "six.safetensors")
    view.pick(source)
    view.convert_into_folder()
    expect(view.status).to_have_text("Converted and checked.")
    assert (
        bytes(view.page.evaluate(STORED)["six.st"]) == natively(source, tmp_path / "o.st")["o.st"]
    )
    view.output.get_by_text("Tensors (").click()
    expect(view.output.get_by_role("row", name="blocks.1.att.time_mix_w2")).to_contain_text(
        "5 × 32 × 8"
    )


def test_the_result_is_a_download(view, tmp_path):
    source = save_safetensors(random_weights("7"), tmp_path / "seven.safetensors")
    view.pick(source)
    view.select("Format", "gguf")
    view.select("Type", "q4_0")
    expected = natively(source, tmp_path / "seven-q4_0.gguf", dtype="q4_0")
    assert view.downloaded(view.convert) == expected


def test_several_files_are_downloaded_one_by_one(view, tmp_path):
    source = save_safetensors(random_weights("7a", ffn=96), tmp_path / "deep.safetensors")
    view.pick(source)
    view.select("Format", "rwkv7c")
    expect(view.output.get_by_text("rwkv7.c assumes 4 times")).to_be_visible()
    view.convert()
    expected = natively(source, tmp_path / "deep.bin", to="rwkv7c", write_tokenizer=True)
    assert len(expected) == 3
    for name, data in expected.items():
        button = view.output.get_by_role("button", name=f"Download {name}", exact=True)
        assert view.downloaded(button.click) == {name: data}


def test_merging_in_a_browser_that_refuses_storage(view, tmp_path):
    weights = random_weights("7")
    source = save_safetensors(weights, tmp_path / "base.safetensors")
    # With a rank of 1 there are no sums, whose rounding would depend on the platform.
    lora = save_safetensors(keyed(random_pairs(weights, rank=1)), tmp_path / "l.safetensors", "f32")
    state = save_safetensors(random_state(), tmp_path / "state.safetensors", "f32")
    view.pick(source)
    view.select("Format", "pth")
    view.page.get_by_text("Merging and more").click()
    view.pick(state, "Tuned state to merge")
    view.pick(lora, "LoRA to merge")
    expect(view.output.get_by_role("alert")).to_contain_text("which alpha")
    view.page.get_by_label("LoRA alpha").fill("2")
    view.page.keyboard.press("Enter")

    view.page.evaluate("() => { navigator.storage.getDirectory = () => Promise.reject(Error()) }")
    got = view.downloaded(view.convert)
    view.page.evaluate("delete navigator.storage.getDirectory")
    options = {"lora": [{"source": lora, "alpha": 2}], "state": state}
    assert got == natively(source, tmp_path / "base.pth", **options)


def test_the_client_writes_to_a_stream_and_notices_a_bad_disk(cpu_client, site, tmp_path):
    source = save_safetensors(random_weights("4", width=32), tmp_path / "four.safetensors")
    data, result, refusals = cpu_client(
        """const parts = [];
        const stream = () => new WritableStream({ write: (bytes) => void parts.push(bytes) });
        const result = await engine.convert(model, stream(), { name: "out.pth" });
        const data = [...new Uint8Array(await new Blob(parts).arrayBuffer())];
        const badDisk = { createWritable: stream, getFile: async () => new Blob(["other"]) };
        const attempts = [[badDisk], [stream(), { to: "gguf" }], [stream(), { type: 1 }], [7]];
        const refusals = [];
        for (const attempt of attempts) {
          refusals.push(await engine.convert(model, ...attempt).catch((error) => error.message));
        }
        return [data, result, refusals];""",
        model=site.publish(source),
    )
    assert {"out.pth": bytes(data)} == natively(source, tmp_path / "out.pth")
    assert result["files"] == [{"name": "out.pth", "bytes": len(data)}]
    reasons = ["did not read back", "is RWKV-4", 'Unknown option "type"', "WritableStream"]
    for reason, message in zip(reasons, refusals, strict=True):
        assert reason in message


def test_a_lora_for_peft_asks_for_its_alpha(view, tmp_path):
    lora = save_safetensors(keyed(random_pairs(random_weights("7"))), tmp_path / "a.safetensors")
    view.select("Format", "peft")
    view.pick(lora)
    expect(view.output.get_by_role("alert")).to_contain_text("alpha")
    view.page.get_by_label("LoRA alpha").fill("6")
    view.page.keyboard.press("Tab")
    view.convert_into_folder()
    expected = natively(lora, tmp_path / "out", to="peft", lora_alpha=6)
    expect(view.status).to_have_text("Converted and checked.")
    stored = view.page.evaluate(STORED)
    assert {name: bytes(stored[name]) for name in expected} == expected
