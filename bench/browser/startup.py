"""A second visit, until the starter model can answer, beside bare Pyodide importing NumPy."""

import tempfile

from playwright.sync_api import sync_playwright

from bench.support.chromium import served_site
from bench.support.figures import beside, in_turn
from tests.support.browser import QUIET_FLAGS, ROOT, find_chromium

# Pyodide as its own manual starts it, in a worker, from the same files as ours.
BARE_WORKER = """
const { loadPyodide } = await import("%(pyodide)spyodide.mjs");
const pyodide = await loadPyodide({ indexURL: "%(pyodide)s" });
await pyodide.loadPackage("%(numpy)s");
pyodide.runPython("import numpy");
postMessage("ready");
"""
BARE_PAGE = """<!doctype html><script>
const worker = new Worker("%s", { type: "module" });
worker.onmessage = () => (document.documentElement.dataset.backend = "none");
</script>"""
# Both pages set this attribute when they are ready.
SECONDS_UNTIL_READY = """() => new Promise((resolve) => {
  const root = document.documentElement;
  function check() {
    if (root.dataset.backend) resolve(performance.now() / 1000);
  }
  new MutationObserver(check).observe(root, { attributes: true });
  check();
})"""
STORING_MS = 2000  # after a visit, in which the first one stores the site


def run(rounds: int) -> None:
    with (
        served_site() as site,
        sync_playwright() as playwright,
        tempfile.TemporaryDirectory() as home,
    ):
        (numpy,) = site.folder.rglob("numpy-*.whl")
        urls = {
            "pyodide": site.publish(ROOT / "node_modules/pyodide") + "/",
            "numpy": site.publish(numpy),
        }
        worker = site.publish((BARE_WORKER % urls).encode(), "bare.js")
        bare = site.publish((BARE_PAGE % worker).encode(), "bare.html")
        # A profile on disk, so that both sides have the caches of a real second visit.
        context = playwright.chromium.launch_persistent_context(
            home, executable_path=find_chromium(), args=QUIET_FLAGS
        )

        def visit(url: str) -> float:
            with context.new_page() as page:
                page.goto(url, wait_until="commit")
                seconds: float = page.evaluate(SECONDS_UNTIL_READY)
                page.wait_for_timeout(STORING_MS)
                return seconds

        sides = {"rwkv-web": lambda: visit(site.url), "bare Pyodide": lambda: visit(bare)}
        print(beside("seconds until ready", in_turn(sides, rounds)))
        context.close()
