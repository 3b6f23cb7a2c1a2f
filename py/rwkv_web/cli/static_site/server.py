"""The static file server of `serve`: Starlette's file responses, run by uvicorn."""

import os
import re
import socket
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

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
# Cross-origin isolation, which lets a page share memory among threads.
ISOLATION_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)

# From a path without its leading slash to the file or the bytes that it names, if any.
Finder = Callable[[str], Path | bytes | None]


class LargeFileResponse(FileResponse):
    """Starlette's file response, with chunks that suit files of gigabytes."""

    chunk_size = 1 << 20


def find_in(folder: Path, name: str) -> Path | None:
    """The file with this relative name, unless the name leads out of the folder."""
    parts = name.split("/")
    if any(part in ("", ".", "..") or re.search(r"[\\:\0]", part) for part in parts):
        return None
    return folder.joinpath(*parts)


def static_response(find: Finder, request: Request, isolated: bool = True) -> Response | None:
    """The response to a request for one of the site's files. None for any other request."""
    if request.method not in ("GET", "HEAD"):
        return None
    path = request.scope["path"]
    if path.endswith("/"):
        path += "index.html"
    found = find(path.removeprefix("/"))

    headers = {
        "Content-Type": CONTENT_TYPES.get(Path(path).suffix, "application/octet-stream"),
        "Cache-Control": "no-cache",
    }
    if isolated:
        headers |= ISOLATION_HEADERS
    if isinstance(found, bytes):
        return Response(found, headers=headers)
    if found is None or not os.path.isfile(found):  # noqa: PTH113 (false for any bad name)
        return None

    response = LargeFileResponse(found, headers=headers, stat_result=found.stat())
    etag = response.headers["ETag"]
    if request.headers.get("If-None-Match") == etag:
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers | {"ETag": etag})
    return response


class StaticSite:
    """An ASGI application that serves a site's files to this computer."""

    def __init__(self, find: Finder, isolated: bool) -> None:
        self._find = find
        self._isolated = isolated

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(Request(scope))(scope, receive, send)

    def _answer(self, request: Request) -> Response:
        # DNS rebinding: another site could point its own name at this address and read the model.
        if not LOOPBACK_HOST.fullmatch(request.headers.get("Host", "")):
            return PlainTextResponse("Open this site as localhost", HTTPStatus.FORBIDDEN)
        response = static_response(self._find, request, self._isolated)
        return response or PlainTextResponse("Not found", HTTPStatus.NOT_FOUND)


class StaticServer(uvicorn.Server):
    """The server of a `StaticSite`. `ready` is called once it answers, and Ctrl-C ends it."""

    def __init__(self, find: Finder, ready: Callable[[], object], isolated: bool = True) -> None:
        config = uvicorn.Config(
            StaticSite(find, isolated),
            interface="asgi3",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            log_level="warning",  # a model is read in thousands of requests
        )
        super().__init__(config)
        self._ready = ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn would wait for every download to end, even one that a browser has paused.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)
