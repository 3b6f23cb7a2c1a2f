"""Running `rwkv-web serve` as a user does, and talking to it."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

if sys.platform == "win32":  # which can send only Ctrl-Break to a single process group
    CTRL_C = signal.CTRL_BREAK_EVENT
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    CTRL_C = signal.SIGINT
    OWN_GROUP = {}


@contextmanager
def running_server(*command, **options):
    """Gives the address that the command prints. Afterwards Ctrl-C must end it quietly."""
    arguments = [*map(str, command), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, **pipes, **OWN_GROUP, **options) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, process.stderr.read()
            yield address[0]
            process.send_signal(CTRL_C)
            assert (process.wait(timeout=30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def fetch(server, name="", method="GET", body=None, **headers):
    """The response, with its content in `body`. The name is sent exactly as it is written."""
    connection = HTTPConnection(urlsplit(server).netloc, timeout=30)
    try:
        headers = {header.replace("_", "-"): value for header, value in headers.items()}
        connection.request(method, f"/{name}", body, headers)
        response = connection.getresponse()
        response.body = response.read()
        return response
    finally:
        connection.close()
