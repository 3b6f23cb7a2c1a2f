"""The ASGI application: the routes, behind their guards, and the page's files."""

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.static_site.server import Finder, static_response
from rwkv_web.routes import HttpError, HttpReply, Routes, check_body_size, error_reply

BODY_SECONDS = 60  # a request that never arrives must not hold its place for good


class Application:
    def __init__(self, routes: Routes, access: Access, max_requests: int, find: Finder) -> None:
        self._routes, self._access, self._find = routes, access, find
        self._max_requests, self.requests = max_requests, 0
        self._with_cors = CORSMiddleware(
            self._answer,
            allow_origins=sorted(access.origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["retry-after"],
            allow_private_network=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._access.check_source(Request(scope).headers, scope["server"][0])
        except HttpError as refusal:
            return await _send(error_reply(refusal), send)
        return await self._with_cors(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if file := self._file(request):
            return await file(scope, receive, send)
        try:
            self._access.check_key(request.headers)
            if self.requests >= self._max_requests:
                message = f"{self.requests} requests are under way, the limit. Try again shortly."
                raise HttpError(429, "rate_limit_exceeded", message, {"retry-after": "1"})
            self.requests += 1
            try:
                body = await _read_body(request)
                await _until_disconnected(self._reply(request, body, send), receive)
            finally:
                self.requests -= 1
        except HttpError as refusal:
            await _send(error_reply(refusal), send)
        except ClientDisconnect:
            pass

    async def _reply(self, request: Request, body: bytes, send: Send) -> None:
        await _send(await self._routes.answer(request.method, request.scope["path"], body), send)

    def _file(self, request: Request) -> Response | None:
        """A browser sends no key, so a server that has one keeps the model's files to itself."""
        if self._access.key is not None:
            return None
        return static_response(self._find, request)


async def _read_body(request: Request) -> bytes:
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


async def _until_disconnected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Once the body has been read, the next message is the client's leaving."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()


async def _send(reply: HttpReply, send: Send) -> None:
    async def start(**more: str) -> None:
        headers = [
            (name.encode(), value.encode()) for name, value in (reply.headers | more).items()
        ]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})

    if isinstance(reply.body, str):
        body = reply.body.encode()
        await start(**{"content-length": str(len(body))})
        return await send({"type": "http.response.body", "body": body})
    async with aclosing(reply.body) as events:
        await start()
        async for event in events:
            await send({"type": "http.response.body", "body": event.encode(), "more_body": True})
    return await send({"type": "http.response.body"})
