"""The ASGI application of `serve --api`: the routes, behind their guards, and the page's files."""

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.static_site.server import Finder, static_response
from rwkv_web.routes import HttpError, HttpReply, Routes, check_body_size, error_reply

BODY_SECONDS = 60  # a request that never arrives must not count against the limit for good


class Application:
    """Answers up to `max_requests` API requests at a time. `find` gives the page's files."""

    def __init__(self, routes: Routes, access: Access, max_requests: int, find: Finder) -> None:
        self.active_requests = 0
        self._routes = routes
        self._access = access
        self._max_requests = max_requests
        self._find = find
        self._answer_with_cors = CORSMiddleware(
            self._answer,
            allow_origins=sorted(access.origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["retry-after"],
            allow_private_network=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        own_address, _ = scope["server"]
        try:
            self._access.check_host_and_origin(request.headers, own_address)
        except HttpError as refusal:
            await _send_reply(error_reply(refusal), request, send)
        else:
            await self._answer_with_cors(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # A browser sends no key, so a server that has one serves neither the page nor the model.
        file = static_response(self._find, request) if self._access.key is None else None
        if file is not None:
            await file(scope, receive, send)
            return
        try:
            with suppress(ClientDisconnect):
                await self._answer_route(request, send)
        except HttpError as refusal:
            await _send_reply(error_reply(refusal), request, send)

    async def _answer_route(self, request: Request, send: Send) -> None:
        self._access.check_key(request.headers)
        if self.active_requests >= self._max_requests:
            message = f"{self._max_requests} requests are under way, the limit. Try again shortly."
            raise HttpError(429, "rate_limit_exceeded", message, {"retry-after": "1"})
        self.active_requests += 1
        try:
            body = await _read_body(request)
            await _until_disconnected(self._reply(request, body, send), request)
        finally:
            self.active_requests -= 1

    async def _reply(self, request: Request, body: bytes, send: Send) -> None:
        reply = await self._routes.answer(request.method, request.scope["path"], body)
        await _send_reply(reply, request, send)


async def _read_body(request: Request) -> bytes:
    """The body, refused as soon as it proves too large or too slow."""
    check_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                check_body_size(len(body))
    except TimeoutError:
        message = f"The request did not arrive within {BODY_SECONDS} seconds."
        raise HttpError(408, "request_timeout", message, {"connection": "close"}) from None
    return bytes(body)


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


async def _send_reply(reply: HttpReply, request: Request, send: Send) -> None:
    if isinstance(reply.body, str):
        response = Response(reply.body, reply.status, reply.headers)
        await response(request.scope, request.receive, send)
        return
    # Calling the response would watch for a disconnect, which `_until_disconnected` does already.
    async with aclosing(reply.body) as events:
        await StreamingResponse(events, reply.status, reply.headers).stream_response(send)
