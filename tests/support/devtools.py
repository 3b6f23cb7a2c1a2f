"""Chromium through the DevTools protocol alone, for pages that must be able to fall asleep.

Playwright keeps each of its pages visible, so that none can be frozen, and turns off the
back-forward cache.
"""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import websocket

from tests.support.browser import find_chromium

SECONDS = 240


@contextmanager
def plain_chromium(flags, profile):
    command = [find_chromium(), *flags, "--headless", "--no-sandbox", "--no-first-run"]
    command += ["--remote-debugging-port=0", f"--user-data-dir={profile}", "about:blank"]
    port_file = profile / "DevToolsActivePort"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: port_file.exists() and port_file.read_text())
            port, path = port_file.read_text().split()
            address = f"ws://127.0.0.1:{port}{path}"
            socket = websocket.create_connection(address, SECONDS, suppress_origin=True)
            with closing(socket):
                yield Browser(socket)
        finally:
            process.terminate()


def until(look):
    deadline = time.monotonic() + SECONDS
    while not look():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Browser:
    """Has what `tests.support.tabs.Tabs` needs of Playwright's context."""

    def __init__(self, socket):
        self._socket = socket
        self._ids = count(1)

    def send(self, method, session=None, **parameters):
        message = {"id": next(self._ids), "method": method, "params": parameters}
        self._socket.send(json.dumps(message | ({"sessionId": session} if session else {})))
        while (reply := json.loads(self._socket.recv())).get("id") != message["id"]:
            pass
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def new_page(self):
        return Page(self)

    def count_workers(self):
        targets = self.send("Target.getTargets")["targetInfos"]
        return sum(target["type"] == "worker" for target in targets)


class Page:
    """Has what `Script` needs of Playwright's page."""

    def __init__(self, browser):
        self._browser = browser
        self._target = browser.send("Target.createTarget", url="about:blank")
        attached = browser.send("Target.attachToTarget", **self._target, flatten=True)
        self._session = attached["sessionId"]

    def _send(self, method, **parameters):
        return self._browser.send(method, self._session, **parameters)

    def goto(self, url):
        self._send("Page.navigate", url=url)
        self._wait_for(url)

    def go_back(self):
        history = self._send("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] - 1]
        self._send("Page.navigateToHistoryEntry", entryId=entry["id"])
        self._wait_for(entry["url"])

    def _wait_for(self, url):
        look = "(url) => location.href === url && document.readyState === 'complete'"
        until(lambda: self.evaluate(look, url))

    def evaluate(self, function, argument=None):
        expression = f"({function})({json.dumps(argument)})"
        options = {"awaitPromise": True, "returnByValue": True}
        reply = self._send("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply["result"]
        return reply["result"].get("value")

    def set_frozen(self, is_frozen):
        self._send("Page.setWebLifecycleState", state="frozen" if is_frozen else "active")

    def close(self):
        self._browser.send("Target.closeTarget", **self._target)
