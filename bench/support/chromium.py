"""The site, built from the current sources, in Chromium."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, BrowserContext, sync_playwright

from tests.support.browser import (
    BLANK_PAGE,
    QUIET_FLAGS,
    WEBGPU_FLAG,
    Python,
    Script,
    Site,
    find_chromium,
    node,
    serving,
)

LONG = 3600  # seconds to wait for one measurement


@contextmanager
def served_site(isolated: bool = False) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "site"), Path(folder, "files"))
        node("scripts/site/build.mjs", "--out", site.folder)
        node("tests/browser/harness/build.mjs", site.folder)
        site.files.mkdir()
        (site.files / "blank.html").write_text(BLANK_PAGE)
        with serving(site.find, isolated) as site.origin:
            yield site


@contextmanager
def chromium(webgpu: bool) -> Iterator[Browser]:
    flags = [*QUIET_FLAGS, WEBGPU_FLAG] if webgpu else QUIET_FLAGS
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=flags) as browser,
    ):
        yield browser


@contextmanager
def chromium_with_profile() -> Iterator[BrowserContext]:
    """A browser with WebGPU that stores files on disk. Any other holds them in memory."""
    with (
        tempfile.TemporaryDirectory() as profile,
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(
            profile, executable_path=find_chromium(), args=[*QUIET_FLAGS, WEBGPU_FLAG]
        ) as context,
    ):
        yield context


@contextmanager
def pyodide(webgpu: bool = True) -> Iterator[tuple[Python, Site]]:
    """A way to run Python in a worker of a fresh page."""
    with served_site() as site, chromium(webgpu) as browser:
        yield Python(Script(browser.new_page(), site)), site
