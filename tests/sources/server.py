"""A loopback server that can misbehave as real ones do."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.files = {}
        self.requests = []  # (method, name, headers)
        self.sent = 0
        self.ranges = True
        self.script = []  # what to do with the next requests: a status, "drop" or "shift"
        self.headers = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}

    def publish(self, name, data):
        self.files[name] = data
        return self.url + name

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path[1:])
        server.requests.append((self.command, name, self.headers))
        action = server.script.pop(0) if server.script else None
        data = server.files.get(name)
        if isinstance(action, int) or data is None:
            return self.reply(action or 404, b"")
        if isinstance(data, str):
            return self.reply(302, b"", {"Location": data})
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (match and server.ranges):
            return self.reply(200, data, drop=action == "drop")
        start = int(match[1]) + 1 if action == "shift" else int(match[1])
        stop = min(int(match[2]) + 1, len(data)) if match[2] else len(data)
        if start >= stop:
            return self.reply(416, b"")
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        return self.reply(206, data[start:stop], headers, drop=action == "drop")

    do_HEAD = do_GET

    def reply(self, status, body, headers=(), drop=False):
        self.send_response(status)
        for name, value in {**self.server.headers, **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if drop else body)

    def log_message(self, format, *arguments):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
