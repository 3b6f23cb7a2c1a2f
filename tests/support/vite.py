"""Vite's own commands, run in a project with no option that a user would not give."""

import os
import re
import subprocess
from contextlib import contextmanager

from tests.support.browser import ROOT, node

VITE = ROOT / "node_modules/vite"
NESTED_ROUTE = "chats/today/"  # Vite's servers answer any route with index.html, as app hosts do


def vite_build(project, *options):
    node(VITE / "bin/vite.js", "build", *options, cwd=project)


@contextmanager
def vite_server(project, command, *options):
    """Runs `vite dev` or `vite preview` on a free port, and gives its URL."""
    arguments = ["node", VITE / "bin/vite.js", command, "--host", "127.0.0.1", "--port", "0"]
    environment = {**os.environ, "NO_COLOR": "1"}
    with subprocess.Popen(
        [*arguments, *options], cwd=project, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            addresses = (re.search(r"http://\S+", line) for line in server.stdout)
            yield next(filter(None, addresses))[0]
        finally:
            server.terminate()
