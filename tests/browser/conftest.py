"""Fixtures for tests in browsers. These are Chromium's:

| With a software WebGPU adapter | With no adapter | |
| --- | --- | --- |
| `browser`, `context`, `page` | `cpu_browser`, `cpu_page` | pytest-playwright's: a fresh page |
| `client` | `cpu_client` | JavaScript in a shared page, with a shared `engine` |
| `python` | | Python in a shared Pyodide |

`firefox_client` and `firefox_python` are the same in Firefox, with WebGPU.
`site` is the built site. Shared things start on first use, since starting Pyodide takes seconds.
"""

import pytest
from playwright.sync_api import expect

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
from tests.support.other_browsers import firefox

# Two busy cores are slow to start Python, and a passing wait costs nothing.
TIMEOUT_MILLISECONDS = 90_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)

DISABLED_FEATURES = [
    # With these, each new context starts renderers that no test uses: half a second of CPU.
    "InitialWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    # This list takes the place of Playwright's, from which the tests need these.
    "AimEnabled",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
]
FLAGS = [
    *QUIET_FLAGS,
    f"--disable-features={','.join(DISABLED_FEATURES)}",
    # Most pages last seconds, and optimising Python's WebAssembly would be a third of their work.
    "--js-flags=--wasm-tiering-budget=500000000",
]


@pytest.fixture(scope="session")
def site(built_site, tmp_path_factory):
    node("tests/browser/harness/build.mjs", built_site)
    site = Site(built_site, tmp_path_factory.mktemp("files"))
    (site.files / "blank.html").write_text(BLANK_PAGE)
    with serving(site.find) as site.origin:
        yield site


@pytest.fixture(scope="session")
def browser_type_launch_args(browser_type_launch_args):
    flags = [*FLAGS, WEBGPU_FLAG]
    return {**browser_type_launch_args, "executable_path": find_chromium(), "args": flags}


@pytest.fixture(scope="session")
def browser_context_args(browser_context_args):
    return {**browser_context_args, "reduced_motion": "reduce"}  # Frames are painted in software.


@pytest.fixture(scope="session")
def cpu_browser(browser_type, browser_type_launch_args):
    with browser_type.launch(**{**browser_type_launch_args, "args": FLAGS}) as browser:
        yield browser


@pytest.fixture
def context(context):
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    return context


@pytest.fixture
def cpu_page(cpu_browser, browser_context_args):
    with cpu_browser.new_context(**browser_context_args) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield context.new_page()


def shared_script(browser, site):
    page = browser.new_page()
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    page.on("console", lambda message: print(f"console.{message.type}: {message.text}"))
    return Script(page, site)


def shared_client(browser, site):
    script = shared_script(browser, site)
    script("globalThis.engine = await startEngine()")
    return script


@pytest.fixture(scope="session")
def client(browser, site):
    """`client("await engine.load({ model }); return engine.info", model=url)`

    A test loads the model that it needs, and never disposes of the shared engine.
    """
    return shared_client(browser, site)


@pytest.fixture(scope="session")
def cpu_client(cpu_browser, site):
    return shared_client(cpu_browser, site)


@pytest.fixture(scope="session")
def python(browser, site):
    """`python("import numpy as np; np.arange(count)", count=3) == [0, 1, 2]`"""
    return Python(shared_script(browser, site))


@pytest.fixture(scope="session")
def firefox_client(site):
    with firefox(webgpu=True) as tab:
        script = Script(tab, site)
        script("globalThis.engine = await startEngine()")
        yield script


@pytest.fixture(scope="session")
def firefox_python(firefox_client):
    return Python(firefox_client)
