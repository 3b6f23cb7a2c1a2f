"""`rwkv-web serve --api` as a process on a loopback port, and plain HTTP requests to it."""

import json
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

KEY = "bench"  # with a key no page is served, so the site need not have been built
HEADERS = {"Authorization": f"Bearer {KEY}"}


@dataclass(frozen=True)
class Port:
    """A running server."""

    number: int
    process_id: int

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.number, timeout=300)

    def send(self, route: str, request: object) -> HTTPConnection:
        """A connection on which the request has been sent, and nothing has been read."""
        connection = self.connect()
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.request("POST", route, json.dumps(request).encode(), HEADERS)
        return connection

    def post(self, route: str, request: object) -> tuple[int, bytes]:
        with closing(self.send(route, request)) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def busy_seconds(self) -> float:
        """The CPU time of the server's main thread so far. This needs Linux."""
        return int(Path(f"/proc/{self.process_id}/schedstat").read_text().split()[0]) / 1e9

    def memory(self) -> float:
        """The resident memory in MiB. This needs Linux."""
        status = Path(f"/proc/{self.process_id}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


@contextmanager
def serving(*flags: object) -> Iterator[Port]:
    command = [sys.executable, "-m", "rwkv_web", "serve", "--api", "--backend", "cpu"]
    command += ["--port", "0", "--api-key", KEY, *map(str, flags)]
    # Only the first line is read, so the log soon fills its pipe, as it may for any user.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            number = re.findall(r":(\d+)/", process.stdout.readline())[0]
            yield Port(int(number), process.pid)
        finally:
            process.send_signal(signal.SIGTERM)
