"""Small models whose replies tell them apart, and the page's Models view as a user works it."""

import asyncio
import base64
import hashlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

import rwkv_web
from tests.support.browser import ROOT
from tests.support.weights import random_weights, save_safetensors

CATALOGUE = {
    entry["name"]: entry
    for entry in json.loads((ROOT / "py/rwkv_web/data/catalogue.json").read_bytes())["models"]
}
DEFAULTS = {"version": 1, "temperature": 0, "max_tokens": 16, "thinking": "off"}

DROP = """async (files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, encoded] of files) {
    const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name));
  }
  return dataTransfer;
}"""
STORED_FILES = """async function hashAll() {
  const root = await navigator.storage.getDirectory();
  const hashes = [];
  const library = await root.getDirectoryHandle("rwkv-web");
  try {
    for await (const folder of library.values()) {
      for await (const handle of folder.values()) {
        const bytes = await (await handle.getFile()).arrayBuffer();
        const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
        if (bytes.byteLength) hashes.push([...hash]);
      }
    }
  } catch (error) {
    if (error.name === "NotFoundError") return hashAll(); // The page was deleting an old copy.
    throw error;
  }
  return hashes;
}"""


def speller(seed=0, vocab=256, **sizes):
    """Weights that write small letters only, which pass through Markdown as they are."""
    weights = random_weights("7", vocab=vocab, seed=seed, **sizes)
    ids = np.arange(vocab)[:, None]
    weights["head.weight"] *= np.where((ids > ord("a")) & (ids < ord("z")), 1, 2.0**-6)
    return weights


def file_of(tensors, dtype="bf16"):
    with tempfile.TemporaryDirectory() as folder:
        metadata = {"rwkv_web.defaults": json.dumps(DEFAULTS)}
        return save_safetensors(tensors, Path(folder) / "file", dtype, metadata).read_bytes()


def native_reply(model, request=None, system=None, **options):
    """What the model answers to "Hello" outside the browser."""

    async def ask():
        async with await rwkv_web.load(model, backend="cpu", **options) as engine:
            messages = [{"role": "user", "content": "Hello"}]
            if system:
                messages.insert(0, {"role": "system", "content": system})
            reply = await engine.chat.completions.create(messages=messages, **(request or {}))
            return reply["choices"][0]["message"]["content"]

    with ThreadPoolExecutor() as pool:  # Playwright holds this thread's event loop.
        return pool.submit(asyncio.run, ask()).result()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def speed_setting(processor="cpu alone", smallest=20):
    """An init script in place of the page's measurement. `smallest` is that model's tokens/s."""
    least = min(entry["bytes"] for entry in CATALOGUE.values())
    speeds = {name: smallest * least / entry["bytes"] for name, entry in CATALOGUE.items()}
    value = f"{{ ...{json.dumps({'processor': processor, 'speeds': speeds})}, time: Date.now() }}"
    stored = f"JSON.stringify({{ version: 1, value: {value} }})"
    return f"if (location.hostname) localStorage['rwkv-web.speeds'] ??= {stored};"


def hub_setting(hub):
    """An init script for a context, so that no page in it ever asks a real hub."""
    lines = []
    for name, address in [("hub", hub.url), ("modelscope", hub.modelscope_url)]:
        stored = json.dumps(json.dumps({"version": 1, "value": address}))
        lines.append(f"if (location.hostname) localStorage['rwkv-web.{name}'] ??= {stored};")
    return "\n".join(lines)


def carrying(page, name, data):
    """What a drag of this file holds."""
    return carrying_all(page, {name: data})


def carrying_all(page, files):
    """What a drag of several files holds. `files` maps each name to its bytes."""
    encoded = [[name, base64.b64encode(data).decode()] for name, data in files.items()]
    return page.evaluate_handle(DROP, encoded)


def drop_on(target, name, data):
    target.dispatch_event("drop", {"dataTransfer": carrying(target.page, name, data)})


class Models:
    def __init__(self, page):
        self.page = page
        self.dialog = page.get_by_role("dialog")
        self.current = page.get_by_role("region", name="In use")
        self.library = page.get_by_role("region", name="In this browser")
        self.alert = page.get_by_role("alert")

    def visit(self, url):
        self.page.goto(url)
        self.wait_until_ready()
        return self

    def wait_until_ready(self):
        expect(self.page.locator("html[data-backend] .model-chip .badge")).to_be_visible()

    def show(self, view="models"):
        self.page.evaluate("(view) => { location.hash = `#/${view}` }", view)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def row(self, name):
        """An unfinished download."""
        return self.page.get_by_role("group", name=name, exact=True)

    def look_up(self, text):
        self.show()
        self.page.get_by_label("URL, Hugging Face link or owner/repo").fill(text)
        self.button("Look up").click()

    def answer(self, name):
        self.button(name, self.dialog).click()

    def pick(self, files, button="Choose files…"):
        """`files` is a folder's path, or a map from name to bytes."""
        self.show()
        with self.page.expect_file_chooser() as chooser:
            self.button(button).first.click()
        if isinstance(files, dict):
            files = [{"name": n, "mimeType": "", "buffer": data} for n, data in files.items()]
        chooser.value.set_files(files)

    def drop(self, name, data):
        carried = carrying(self.page, name, data)
        self.page.dispatch_event("main", "dragover", {"dataTransfer": carried})
        expect(self.page.get_by_text("Drop a model")).to_be_visible()
        self.page.dispatch_event("main", "drop", {"dataTransfer": carried})

    def expect_in_use(self, name):
        self.show()
        expect(self.current.get_by_role("heading")).to_have_text(name)
        expect(self.current.get_by_label("Quantisation")).to_be_enabled()

    def expect_stored(self, name):
        expect(self.button(f"More about {name}")).to_be_visible()

    def choose_from_menu(self, name, action):
        self.button(f"More about {name}").click()
        self.button(action, self.library).click()

    def send(self, text):
        self.page.get_by_role("textbox", name="Message").fill(text)
        self.button("Send").click()

    def expect_reply(self, reply, to="Hello"):
        """In a new chat."""
        self.show("")
        expect(self.page.locator("[data-role]")).to_have_count(0)
        self.send(to)
        self.expect_last_reply(reply)

    def expect_last_reply(self, reply):
        last = self.page.locator("[data-role=assistant]").last
        expect(last).to_contain_text(reply)
        expect(last).not_to_have_attribute("aria-busy", "true")

    def stored_hashes(self):
        """Of every file in the browser's storage that is not empty."""
        return [bytes(digest).hex() for digest in self.page.evaluate(STORED_FILES)]

    def expect_accessible(self):
        self.page.evaluate((ROOT / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8"))
        found = self.page.evaluate("axe.run()")["violations"]
        serious = [v for v in found if v["impact"] in ("serious", "critical")]
        assert [(v["id"], [node["html"] for node in v["nodes"]]) for v in serious] == []
