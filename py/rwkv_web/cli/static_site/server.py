"""A static file server on loopback, with the byte ranges that reading a checkpoint needs."""

import io
import os
import re
import sys
import zlib
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

# The system's own table differs between machines, and browsers insist on some of these.
CONTENT_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".mjs": "text/javascript; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
    ".wasm": "application/wasm",
    ".webmanifest": "application/manifest+json",
    ".woff2": "font/woff2",
}
# A page that is served with these may share memory among threads.
ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
BYTE_RANGE = re.compile(r"bytes=(\d{0,20})-(\d{0,20})", re.IGNORECASE)

# From a path without its leading slash to the file or the bytes that it names, if any.
Finder = Callable[[str], Path | bytes | None]


def find_in(folder: Path, name: str) -> Path | None:
    """The file with this relative name, unless the name leads out of the folder."""
    parts = name.split("/")
    if any(part in ("", ".", "..") or re.search(r"[\\:\0]", part) for part in parts):
        return None
    return folder.joinpath(*parts)


def file_name(path: str) -> str:
    """What a URL's decoded path is called in the site."""
    return (path + "index.html" if path.endswith("/") else path)[1:]


def content_type(name: str) -> str:
    return CONTENT_TYPES.get(Path(name).suffix, "application/octet-stream")


class FileServer(ThreadingHTTPServer):
    """Port 0 takes any free port."""

    request_queue_size = 128
    # On Windows this option would let two servers share a port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, find: Finder, port: int = 0, isolated: bool = True) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.find, self.isolated = find, isolated
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Browsers drop connections whenever a download is no longer wanted.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: FileServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        # Another site could otherwise point its own name at this address and read the model.
        if not LOOPBACK_HOST.fullmatch(self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN, "Open this site as localhost")
        name = file_name(unquote(urlsplit(self.path).path))
        found = self.server.find(name)
        if isinstance(found, bytes):
            return self._send(name, io.BytesIO(found), len(found), zlib.crc32(found))
        if found is None or not os.path.isfile(found):  # noqa: PTH113 (false for any bad name)
            return self.send_error(HTTPStatus.NOT_FOUND)
        with found.open("rb") as file:
            stat = found.stat()
            return self._send(name, file, stat.st_size, stat.st_mtime_ns)

    do_HEAD = do_GET

    def _send(self, name: str, file: BinaryIO, size: int, stamp: int) -> None:
        etag = f'"{stamp:x}-{size:x}"'
        headers = {
            "Content-Type": content_type(name),
            "Accept-Ranges": "bytes",
            "Cache-Control": "no-cache",
            "ETag": etag,
            **(ISOLATION if self.server.isolated else {}),
        }
        span = _parse_range(self.headers.get("Range", ""), size)
        if self.headers.get("If-None-Match") == etag:
            status, span = HTTPStatus.NOT_MODIFIED, range(0)
        elif span is None or self.headers.get("If-Range", etag) != etag:
            status, span = HTTPStatus.OK, range(size)
        elif span:
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        else:
            status = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            headers["Content-Range"] = f"bytes */{size}"
        if status != HTTPStatus.NOT_MODIFIED:
            headers["Content-Length"] = str(len(span))

        self.send_response(status)
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()
        if span and self.command == "GET":
            self.connection.sendfile(file, span.start, len(span))

    def log_message(self, format: str, *args: Any) -> None:
        """A model is read in thousands of requests, and none is worth a line."""


def _parse_range(header: str, size: int) -> range | None:
    """The bytes asked for. None means the whole file, as for any header that is not understood."""
    match = BYTE_RANGE.fullmatch(header.strip())
    first, last = match.groups() if match else ("", "")
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(size, int(last) + 1) if last else size)
