"""The whole browser's memory with one tab of the page and with three, and a second tab's start.

Memory is the proportional set size of all of Chromium's processes, after each tab has written a
reply. A software adapter keeps its buffers there too. The model has the 0.1B shape.
"""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import BrowserContext, Page, Playwright, sync_playwright

from bench.browser.startup import SECONDS_UNTIL_READY
from bench.support.chromium import LONG, served_site
from bench.support.figures import spread
from bench.support.models import random_model
from tests.support.browser import QUIET_FLAGS, WEBGPU_FLAG, find_chromium
from tests.support.library import speed_setting

BACKENDS = ("cpu", "webgpu")
SETTLING_MS = 3000  # for finished workers to go, and garbage to be collected
# A tab that cannot see the others' locks keeps an engine of its own.
NO_SHARING = "LockManager.prototype.query = () => Promise.reject(new Error('refused'))"


def run(rounds: int) -> None:
    with (
        served_site() as site,
        sync_playwright() as playwright,
        tempfile.TemporaryDirectory() as profile,
    ):
        model = site.publish(random_model("7"))
        defaults = {"max_tokens": 2, "thinking": "off"}
        settings = {"version": 1, "model": model, "defaults": defaults}
        (site.folder / "site.json").write_text(json.dumps(settings))
        with _browser(playwright, profile) as context:  # stores the model and the site
            _open_tab(context, f"{site.url}?backend=cpu")[0].wait_for_timeout(SETTLING_MS)

        for backend in BACKENDS:
            for is_shared in (True, False):
                with _browser(playwright, profile) as context:
                    if not is_shared:
                        context.add_init_script(NO_SHARING)
                    url = f"{site.url}?backend={backend}"
                    figures = _measure(context, url, rounds if is_shared else 1)
                print(f"{backend}, {'shared' if is_shared else 'not shared'}: {figures}")


@contextmanager
def _browser(playwright: Playwright, profile: str) -> Iterator[BrowserContext]:
    flags = [*QUIET_FLAGS, WEBGPU_FLAG]
    with playwright.chromium.launch_persistent_context(
        profile, executable_path=find_chromium(), args=flags
    ) as context:
        context.set_default_timeout(1000 * LONG)
        context.add_init_script(speed_setting("cpu threads"))
        yield context


def _measure(context: BrowserContext, url: str, rounds: int) -> str:
    empty = _megabytes(context)
    _chat(_open_tab(context, url)[0])
    one = _megabytes(context)

    second, seconds = _open_tab(context, url)
    starts = [seconds]
    _chat(second)
    _chat(_open_tab(context, url)[0])
    three = _megabytes(context)
    for _ in range(rounds - 1):
        page, seconds = _open_tab(context, url)
        starts.append(seconds)
        page.close()

    net_one, net_three = one - empty, three - empty
    return (
        f"one tab {one:.0f} MB, three {three:.0f} MB: {three / one:.2f}x; "
        f"less an empty browser's {empty:.0f} MB, {net_one:.0f} and {net_three:.0f} MB: "
        f"{net_three / net_one:.2f}x; a further tab is ready after {spread(starts)} s"
    )


def _open_tab(context: BrowserContext, url: str) -> tuple[Page, float]:
    """A new tab, and the seconds from the start of its navigation until it could answer."""
    page = context.new_page()
    page.goto(url, wait_until="commit")
    return page, page.evaluate(SECONDS_UNTIL_READY)


def _chat(page: Page) -> None:
    page.get_by_label("Message").fill("Hi")
    page.get_by_role("button", name="Send", exact=True).click()
    page.locator("[data-role=assistant][aria-busy=false]").wait_for(state="attached")


def _megabytes(context: BrowserContext) -> float:
    context.pages[0].wait_for_timeout(SETTLING_MS)
    assert context.browser is not None
    session = context.browser.new_browser_cdp_session()
    processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
    (main,) = [process["id"] for process in processes if process["type"] == "browser"]
    return sum(map(_proportional_bytes, _with_descendants(main))) / 1e6


def _with_descendants(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [process, *(each for child in children for each in _with_descendants(child))]


def _proportional_bytes(process: int) -> int:
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
