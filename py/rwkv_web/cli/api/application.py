"""The ASGI application of `serve --api`: the routes, behind their guards, and the page's files."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.api.log import request_line
from rwkv_web.cli.static_site.server import Finder, static_response
from rwkv_web.routes import HttpError, HttpReply, Routes, check_body_size, error_reply, json_reply

BODY_SECONDS = 60  # a request that never arrives must not count against the limit for good
SMALL_BODY_BYTES = 256 << 10
MAX_LARGE_BODIES_BYTES = 64 << 20  # of all the larger bodies of the requests under way
_PIECE_BYTES = 64 << 10


@dataclass(eq=False)
class _Exchange:
    """One request and its reply, as far as they have come."""

    request: Request
    send: Send
    body_bytes: int = 0
    status: int | None = None
    facts: dict[str, str] = field(default_factory=dict)  # for the log
    is_answered: bool = False


class Application:
    """Answers up to `max_requests` API requests at a time. `find` gives the page's files."""

    def __init__(
        self,
        routes: Routes,
        access: Access,
        max_requests: int,
        find: Finder,
        log: Callable[[str], object],
    ) -> None:
        self._routes = routes
        self._access = access
        self._max_requests = max_requests
        self._find = find
        self._log = log
        self._active: set[_Exchange] = set()
        self._answer_with_cors = CORSMiddleware(
            self._answer,
            allow_origins=sorted(access.origins),
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["retry-after"],
            allow_private_network=True,
        )

    @property
    def active_requests(self) -> int:
        return len(self._active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        own_address, _ = scope["server"]
        try:
            self._access.check_host_and_origin(request.headers, own_address)
        except HttpError as refusal:
            with self._logged(request, send) as exchange:
                await _send_reply(error_reply(refusal), exchange)
        else:
            await self._answer_with_cors(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # A browser sends no key, so a server that has one serves neither the page nor the model.
        file = static_response(self._find, request) if self._access.key is None else None
        if file is not None:
            await file(scope, receive, send)
            return
        with self._logged(request, send) as exchange, suppress(ClientDisconnect):
            try:
                if request.method == "GET" and scope["path"] == "/health":
                    await _send_reply(await self._health(request), exchange)
                else:
                    await self._answer_route(exchange)
            except HttpError as refusal:
                await _send_reply(error_reply(refusal), exchange)

    @contextmanager
    def _logged(self, request: Request, send: Send) -> Iterator[_Exchange]:
        started = time.perf_counter()
        exchange = _Exchange(request, send)
        try:
            yield exchange
        finally:
            seconds = time.perf_counter() - started
            facts = exchange.facts
            if not exchange.is_answered:
                facts = facts | {"ended": "disconnected"}
            path = request.scope["path"]
            self._log(request_line(request.method, path, exchange.status, seconds, facts))

    async def _health(self, request: Request) -> HttpReply:
        """A monitor needs no place among the requests, and a key only to see models' names."""
        try:
            self._access.check_key(request.headers)
        except HttpError:
            return json_reply({"status": "ok"})
        return await self._routes.answer("GET", "/health", b"")

    async def _answer_route(self, exchange: _Exchange) -> None:
        self._access.check_key(exchange.request.headers)
        if self.active_requests >= self._max_requests:
            raise _busy(f"{self._max_requests} requests are under way, the limit.")
        self._active.add(exchange)
        try:
            body = await self._read_body(exchange)
            await _until_disconnected(self._reply(exchange, body), exchange.request)
        finally:
            self._active.remove(exchange)

    async def _reply(self, exchange: _Exchange, body: bytes) -> None:
        request = exchange.request
        reply = await self._routes.answer(request.method, request.scope["path"], body)
        await _send_reply(reply, exchange)

    async def _read_body(self, exchange: _Exchange) -> bytes:
        """The body, refused as soon as it proves too large or too slow."""
        request = exchange.request
        self._count_body(exchange, int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for part in request.stream():
                    body += part
                    self._count_body(exchange, len(body))
        except TimeoutError:
            message = f"The request did not arrive within {BODY_SECONDS} seconds."
            raise HttpError(408, "request_timeout", message, {"connection": "close"}) from None
        return bytes(body)

    def _count_body(self, exchange: _Exchange, size: int) -> None:
        """Note a body's size, announced or so far. A small one always has room."""
        check_body_size(size)
        exchange.body_bytes = max(exchange.body_bytes, size)
        if size <= SMALL_BODY_BYTES:
            return
        sizes = [each.body_bytes for each in self._active if each.body_bytes > SMALL_BODY_BYTES]
        if sum(sizes) > MAX_LARGE_BODIES_BYTES:
            raise _busy(f"Large requests may hold {MAX_LARGE_BODIES_BYTES >> 20} MiB together.")


def _busy(cause: str) -> HttpError:
    message = f"{cause} Try again shortly."
    return HttpError(429, "rate_limit_exceeded", message, {"retry-after": "1"})


async def _until_disconnected(work: Coroutine[Any, Any, None], request: Request) -> None:
    """Run `work`, and cancel it if the client goes away. The body must have been read."""
    working = asyncio.create_task(work)
    disconnect = asyncio.ensure_future(request.receive())  # the only message after the body
    try:
        await asyncio.wait([working, disconnect], return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnect.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()


async def _send_reply(reply: HttpReply, exchange: _Exchange) -> None:
    exchange.status = reply.status
    exchange.facts = reply.facts
    if isinstance(reply.body, str):
        await _send_whole(reply.body.encode(), reply, exchange.send)
    else:
        # Calling the response would watch for a disconnect, as `_until_disconnected` does already.
        async with aclosing(reply.body) as events:
            response = StreamingResponse(events, reply.status, reply.headers)
            await response.stream_response(exchange.send)
    exchange.is_answered = True


async def _send_whole(body: bytes, reply: HttpReply, send: Send) -> None:
    """Send a body in pieces, so that a large one keeps its request's place until it is read."""
    headers = reply.headers | {"content-length": str(len(body))}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    for start in range(0, len(body), _PIECE_BYTES):
        piece = body[start : start + _PIECE_BYTES]
        has_more = start + _PIECE_BYTES < len(body)
        await send({"type": "http.response.body", "body": piece, "more_body": has_more})
        if has_more:
            await asyncio.sleep(0)  # so that a disconnect is noticed
