"""Our engine in Chromium, in the shapes of a first visit."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Error as BrowserError
from playwright.sync_api import sync_playwright

from bench.gpu.comparison.cases import Case, NotMeasured, Rates
from bench.support.chromium import LONG, served_site
from tests.support.browser import QUIET_FLAGS, WEBGPU_FLAG, Script, find_chromium

# Without these, a headless Chromium on Linux offers only its software adapter.
LINUX_CARD_FLAGS = ["--use-angle=vulkan", "--enable-features=Vulkan", "--disable-vulkan-surface"]

START = """
document.body.append(Object.assign(document.createElement("input"), { type: "file" }));
globalThis.engine = await createEngine({ backend: "webgpu" });
const { adapter, software } = await engine.diagnostics();
return [adapter, software];
"""
MEASURE = """
const [model] = document.querySelector("input").files;
await engine.load({ model, backend: "webgpu" });
const found = await engine.benchmark({ promptTokens, replyTokens, rounds });
await engine.unload();
return [found.decodeTokensPerS.median, found.prefillTokensPerS.median];
"""


class BrowserBench:
    """An engine in a page."""

    def __init__(self, script: Script, version: str) -> None:
        self._script = script
        self.version = version
        self.adapter, self.software = self._call(START)

    def rates(self, case: Case) -> Rates:
        self._script.page.set_input_files("input", case.path)
        decode, prefill = self._call(
            MEASURE,
            promptTokens=case.prompt_tokens,
            replyTokens=case.reply_tokens,
            rounds=case.rounds,
        )
        return Rates(decode, prefill)

    def _call(self, body: str, **variables: int) -> list[Any]:
        try:
            values: list[Any] = self._script(body, timeout=LONG, **variables)
        except BrowserError as error:
            raise NotMeasured(error.message.splitlines()[0]) from None
        return values


@contextmanager
def browser_bench(wants_card: bool) -> Iterator[BrowserBench]:
    """Raises NotMeasured if there is no browser, or if it cannot reach the card."""
    try:
        program = find_chromium()
    except RuntimeError:
        raise NotMeasured("no Chromium was found. RWKV_WEB_CHROMIUM can name one") from None
    if not shutil.which("node"):
        raise NotMeasured("there is no Node.js to build the site with")
    flags = [*QUIET_FLAGS, WEBGPU_FLAG]
    if wants_card and sys.platform == "linux":
        flags += LINUX_CARD_FLAGS
    with (
        served_site() as site,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as browser,
    ):
        bench = BrowserBench(Script(browser.new_page(), site), browser.version)
        if wants_card and bench.software:
            raise NotMeasured(f"it offers only a software adapter, {bench.adapter}, not the card")
        yield bench
