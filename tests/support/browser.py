"""The built site on a local server, and ways to run JavaScript and Python against it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from rwkv_web.cli.static_site.listener import DEFAULT_HOST, listen, url_of
from rwkv_web.cli.static_site.server import StaticServer, find_in

ROOT = Path(__file__).parents[2]

# Chromium otherwise keeps trying to reach its maker's services.
QUIET_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
WEBGPU_FLAG = "--enable-unsafe-webgpu"

BLANK_PAGE = (
    '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><title>Test</title>'
)

# Playwright waits for ever on a promise, so a hang would otherwise stall the whole run.
RUN_WITH_DEADLINE = """async ([variables, seconds]) => {
  const deadline = new Promise((_, reject) =>
    setTimeout(() => reject(new Error(`No answer within ${seconds} s`)), seconds * 1000));
  return Promise.race([deadline, (async ({ %s }) => { %s\n })(variables)]);
}"""


def find_chromium():
    names = [os.environ.get("RWKV_WEB_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    for name in filter(None, names):
        if path := shutil.which(name):
            return path
    raise RuntimeError("Install Chromium, or give a browser's path in RWKV_WEB_CHROMIUM.")


def node(*arguments, cwd=ROOT):
    """Runs a Node.js script, and fails with its output if it does."""
    done = subprocess.run(
        ["node", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "RWKV_WEB_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def serving(find, isolated=False):
    """Serves the files that `find` names, as a plain static host does, and gives its URL.

    If `find` raises ConnectionAbortedError, the server hangs up.
    """

    def find_or_hang_up(name):
        try:
            return find(name)
        except ConnectionAbortedError:
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            return None

    ready = threading.Event()
    server = StaticServer(find_or_hang_up, ready.set, isolated)
    with listen(DEFAULT_HOST, 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        assert ready.wait(60), "The server did not start."
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            thread.join(60)


@dataclass
class Site:
    """The built site under a sub-path, and a folder of test files on the same origin."""

    folder: Path
    files: Path
    origin: str = ""

    @property
    def url(self):
        return f"{self.origin}some/where/"

    @property
    def files_url(self):
        return f"{self.origin}files/"

    def find(self, name):
        for prefix, folder in [("some/where/", self.folder), ("files/", self.files)]:
            if name.startswith(prefix):
                return find_in(folder, name.removeprefix(prefix))
        return None

    def publish(self, source, name=None):
        """The URL of a file or folder from anywhere on disk, or of bytes under the given name."""
        folder = self.files / os.urandom(6).hex()
        folder.mkdir()
        if isinstance(source, bytes):
            (folder / name).write_bytes(source)
        else:
            name = name or Path(source).name
            (folder / name).symlink_to(Path(source).resolve())
        return f"{self.files_url}{folder.name}/{quote(name)}"


class Script:
    """Runs the body of an async function in a page, with keyword arguments as its variables.

    The page's globals hold the client's exports and `site`, its URL.
    """

    def __init__(self, page, site):
        self.page = page
        page.goto(f"{site.files_url}blank.html")
        self(
            "Object.assign(globalThis, { site }, await import(`${site}rwkv-web.js`))", site=site.url
        )

    def __call__(self, body, /, *, timeout=180, **variables):
        function = RUN_WITH_DEADLINE % (", ".join(variables), body)
        return self.page.evaluate(function, [variables, timeout])


class PythonError(Exception):
    """An exception inside Pyodide. The message is its traceback."""


class Python:
    """Runs a snippet in Pyodide, in a worker, and gives the value of its last expression.

    The snippet may `await`, and may import `rwkv_web`, NumPy and `tests.support`. Keyword arguments
    become its variables. Values pass as JSON both ways, NumPy arrays as lists. Snippets share the
    interpreter but not their variables.
    """

    def __init__(self, script):
        self._script = script
        script("globalThis.python = new Worker(`${site}test-worker.js`, { type: 'module' })")
        modules = {
            path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
            for path in ROOT.glob("tests/support/**/*.py")
        }
        self._call(["add_modules", json.dumps(modules)])

    def __call__(self, code, /, *, timeout=180, **variables):
        values = json.dumps(variables, default=lambda array: array.tolist())
        return json.loads(self._call(["run", textwrap.dedent(code), values], timeout))

    def _call(self, request, timeout=180):
        reply = self._script(
            """const { port1, port2 } = new MessageChannel();
            python.postMessage(request, [port2]);
            return new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));""",
            request=request,
            timeout=timeout,
        )
        if "error" in reply:
            raise PythonError(reply["error"])
        return reply.get("value")
