"""The page in a stock Firefox, which Playwright cannot drive: a second page frames and works it."""

import os
import queue
import shutil
import subprocess
from urllib.parse import unquote

import pytest

from tests.support.browser import serving

DRIVER = """<!doctype html><meta charset="utf-8"><iframe src="some/where/" width="900" height="700">
</iframe><script type="module">
const page = () => document.querySelector("iframe").contentDocument;
const replies = () => page().querySelectorAll('[data-role="assistant"][aria-busy="false"]');
async function until(look) {
  while (!look()) await new Promise((resolve) => setTimeout(resolve, 50));
  return look();
}
async function ask(text) {
  const earlier = replies().length;
  const field = await until(() => page().querySelector('[aria-label="Message"]'));
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  (await until(() => page().querySelector('[aria-label="Send"]:enabled'))).click();
  return (await until(() => replies()[earlier])).textContent;
}
await ask("My name is Ada.");
const before = page();
before.location.reload();
await until(() => page() !== before && replies().length);
const reply = await ask("What is my name?");
await fetch(`report/${page().documentElement.dataset.backend} ${encodeURIComponent(reply)}`);
</script>"""

# Firefox would otherwise call its maker's services.
PREFERENCES = """
user_pref("network.dns.disabled", true);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("intl.accept_languages", "en");
"""


def test_a_chat_goes_on_after_a_reload(site, tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    if not firefox and not os.environ.get("CI"):
        pytest.skip("Firefox is not installed")
    assert firefox, "CI runs every browser test, so it needs Firefox"
    (tmp_path / "driver.html").write_text(DRIVER)
    (tmp_path / "user.js").write_text(PREFERENCES)
    reports = queue.Queue()

    def find(name):
        if name.startswith("report/"):
            reports.put(unquote(name.removeprefix("report/")))
        return tmp_path / name if name == "driver.html" else site.find(name)

    with serving(find) as origin:
        command = [firefox, "--headless", "--no-remote", "--profile", tmp_path]
        with subprocess.Popen([*command, f"{origin}driver.html"]) as browser:
            try:
                report = reports.get(timeout=240)
            finally:
                browser.terminate()
    assert report.startswith("cpu ") and "Your name is Ada." in report
