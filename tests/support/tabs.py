"""Ways to catch a tab that shares a model in the middle of a call, and to take its leader away."""

from contextlib import contextmanager, suppress

from playwright.sync_api import Error

from tests.support.chat import chat_context
from tests.support.tune import TunePage

# After `cutOffAfter(count)`, a follower hears only so many more chunks or steps from its leader.
# So a call is certain to be unfinished when the leader goes, however fast the model is. The promise
# resolves at the cut.
CUT_OFF = """(() => {
  let left = Infinity, cutChannel, onCut;
  globalThis.cutOffAfter = (count) => new Promise((resolve) => ([left, onCut] = [count, resolve]));
  const data = Object.getOwnPropertyDescriptor(MessageEvent.prototype, "data").get;
  Object.defineProperty(MessageEvent.prototype, "data", {
    get() {
      const message = data.call(this);
      if (!this.target?.name?.startsWith("rwkv-web.session")) return message;
      const counts = typeof message === "string" || message.name === "onStep";
      if (counts && left-- === 0) {
        cutChannel = this.target;
        onCut();
      }
      return this.target === cutChannel ? { type: "result", id: -1 } : message; // for no call
    },
  });
})()"""


@contextmanager
def page_tabs(browser, site):
    """A function that opens the page in one more tab of a fresh profile, and waits for it."""
    tabs = []
    with chat_context(browser) as context:
        context.add_init_script(CUT_OFF)

        def open_tab(view=""):
            tabs.append(TunePage(context.new_page(), f"{site.url}#/{view}"))
            return tabs[-1]

        yield open_tab
    assert not [error for tab in tabs for error in tab.errors]


@contextmanager
def cut_off(page, count):
    """Waits at its end until the calls that were made in it have been cut off."""
    page.evaluate("count => { globalThis.cut = cutOffAfter(count) }", count)
    yield
    page.evaluate("cut")


def pythons_in(page):
    """How many engines' workers a page has."""
    return sum(worker.url.endswith("rwkv-web-worker.js") for worker in page.workers)


def wait_until_no_python(page):
    while pythons_in(page):
        page.wait_for_timeout(50)


def crash(page):
    with page.expect_event("crash"), suppress(Error):
        page.goto("chrome://crash")
