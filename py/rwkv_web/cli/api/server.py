"""The server of `serve --api`: it runs on uvicorn until Ctrl-C."""

import argparse
import asyncio
import logging
import socket
from collections.abc import Callable

import uvicorn

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.api.application import Application
from rwkv_web.cli.api.arguments import DEFAULT_MAX_REQUESTS
from rwkv_web.cli.api.connections import StallWatch, has_unread_reply
from rwkv_web.cli.api.log import Log
from rwkv_web.cli.api.model_loading import build_pool
from rwkv_web.cli.api.model_plans import ModelPlan
from rwkv_web.cli.static_site.server import Finder
from rwkv_web.routes import ModelPool, Routes

LAST_WORDS_SECONDS = 0.25  # after Ctrl-C, for clients to take their replies' errors
_STANDARD_OUTPUT = 1


class ApiServer(uvicorn.Server):
    """uvicorn's server. It calls `ready` once it answers, and unloads the models at the end."""

    def __init__(
        self,
        application: Application,
        pool: ModelPool,
        log: Callable[[str], object],
        ready: Callable[[], object],
    ) -> None:
        super().__init__(
            uvicorn.Config(
                application,
                interface="asgi3",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                server_header=False,
                log_level="warning",
            )
        )
        self._pool = pool
        self._log = log
        self._ready = ready
        self._stalls = StallWatch()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls this ten times a second. Losing its connection cancels a request."""
        for connection in self._stalls.stalled(self.server_state.connections):
            if has_unread_reply(connection):
                self._log("closed a connection whose client had stopped reading")
            connection.transport.abort()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._pool.close()
        # uvicorn waits for every connection, even one whose client reads nothing.
        timer = asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS, self._abort_connections)
        await super().shutdown(sockets)
        timer.cancel()

    def _abort_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def serve(
    arguments: argparse.Namespace,
    plans: list[ModelPlan],
    access: Access,
    find: Finder,
    listener: socket.socket,
    ready: Callable[[], object],
) -> None:
    """Answer on `listener` until Ctrl-C. A lone base model is loaded first."""
    logging.getLogger("asyncio").addFilter(_is_worth_showing)
    with Log(_STANDARD_OUTPUT) as log:
        pool = build_pool(plans, arguments, log)
        try:
            if len(plans) == 1:
                await pool.load(plans[0].name)
            max_requests = arguments.max_requests or DEFAULT_MAX_REQUESTS
            application = Application(Routes(pool), access, max_requests, find, log.write)
            await ApiServer(application, pool, log.write, ready).serve([listener])
        finally:
            await pool.close()


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """asyncio warns of each event that is sent just after its client has gone. That is routine."""
    return record.msg != "socket.send() raised exception."
