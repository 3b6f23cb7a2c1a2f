"""Stock Firefox and WebKit, which Playwright cannot drive, through Selenium."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

SECONDS = 240

FIREFOX_PREFERENCES = {
    "dom.webgpu.enabled": True,
    "dom.webgpu.workers.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,  # which holds software adapters
    "intl.accept_languages": "en",
    "network.dns.disabled": True,  # Firefox would otherwise call its maker's services.
}

# The page's own `eval`, since Firefox runs a driver's scripts with other globals.
EVALUATE = """const [source, argument, done] = arguments;
window.eval(`(${source})(${argument})`).then(
  (value) => done(JSON.stringify({ value })),
  (error) => done(JSON.stringify({ error: `${error}\\n${error?.stack}` })),
);"""

# A driver cannot answer a file dialog. It can fill an input, once that is in the document.
EXPOSE_FILE_INPUTS = "HTMLInputElement.prototype.click = function () { document.body.append(this) }"


def _needed(path, advice):
    if not path and not os.environ.get("CI"):
        pytest.skip(advice)
    assert path, f"CI runs every browser test. {advice}"
    return str(path)


@contextmanager
def firefox(webgpu):
    """RWKV_WEB_FIREFOX names a conda environment that holds `firefox` and `geckodriver`."""
    advice = "Install Firefox and geckodriver, or set RWKV_WEB_FIREFOX."
    options, environment = webdriver.FirefoxOptions(), dict(os.environ)
    if prefix := os.environ.get("RWKV_WEB_FIREFOX"):
        environment["PATH"] = f"{prefix}/bin/FirefoxApp:{prefix}/bin:{environment['PATH']}"
        environment["LD_LIBRARY_PATH"] = f"{prefix}/lib"
    options.binary_location = _needed(shutil.which("firefox", path=environment["PATH"]), advice)
    program = _needed(shutil.which("geckodriver", path=environment["PATH"]), advice)
    options.add_argument("--headless")
    for name, value in (FIREFOX_PREFERENCES | {"dom.webgpu.enabled": webgpu}).items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(program, env=environment)) as driver:
        yield Tab(driver)


@contextmanager
def webkit(home):
    advice = "Install webkit2gtk-driver and xvfb."
    program = _needed(shutil.which("WebKitWebDriver"), advice)
    options = webdriver.WebKitGTKOptions()
    browsers = Path("/usr/lib").glob("*/webkit2gtk-*/MiniBrowser")
    options.binary_location = _needed(next(browsers, None), advice)
    options.add_argument("--automation")
    # Painting a progress bar in software would take more time than starting Python.
    (home / "gtk-3.0").mkdir()
    (home / "gtk-3.0/settings.ini").write_text("[Settings]\ngtk-enable-animations=0\n")
    environment = os.environ | {"WEBKIT_DISABLE_COMPOSITING_MODE": "1", "LANGUAGE": "en"}
    environment |= dict.fromkeys(["HOME", "XDG_CONFIG_HOME"], str(home))
    with _display(_needed(shutil.which("Xvfb"), advice)) as display:
        service = webdriver.WebKitGTKService(program, env=environment | {"DISPLAY": display})
        with webdriver.WebKitGTK(options, service) as driver:
            yield Tab(driver)


@contextmanager
def _display(xvfb):
    """WebKit has no headless mode."""
    command = [xvfb, "-displayfd", "1", "-screen", "0", "1280x900x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()


class Tab:
    """Has what `Script` needs of Playwright's page, and works the chat as a user does."""

    def __init__(self, driver):
        self.driver = driver
        driver.set_script_timeout(SECONDS)
        driver.set_window_size(1200, 850)

    def goto(self, url):
        self.driver.get(url)

    def evaluate(self, function, argument):
        reply = json.loads(
            self.driver.execute_async_script(EVALUATE, function, json.dumps(argument))
        )
        assert "error" not in reply, reply["error"]
        return reply.get("value")

    def all(self, selector):
        by = By.XPATH if selector.startswith("/") else By.CSS_SELECTOR
        return self.driver.find_elements(by, selector)

    def until(self, look):
        wait = WebDriverWait(self.driver, SECONDS, 0.1, [StaleElementReferenceException])
        return wait.until(lambda _: look())

    def find(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def press(self, name, within=""):
        self.find(f"{within}//button[normalize-space()='{name}' and not(@disabled)]").click()

    def show(self, view):
        self.find(f"aside a[href='#/{view}']").click()

    def backend(self):
        return self.find("html[data-backend]").get_attribute("data-backend")

    def ask(self, text):
        replies = "[data-role=assistant][aria-busy=false]"
        earlier = len(self.all(replies))
        self.find("[aria-label=Message]").send_keys(text + webdriver.Keys.RETURN)
        return self.until(lambda: self.all(replies)[earlier:])[0].text

    def reload(self):
        self.driver.refresh()

    def pick(self, path):
        self.driver.execute_script(EXPOSE_FILE_INPUTS)
        self.press("Choose files…")
        self.find("body > input[type=file]").send_keys(str(path))
