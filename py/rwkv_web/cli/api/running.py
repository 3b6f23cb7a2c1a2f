"""Loads the model, and runs the application on uvicorn until Ctrl-C."""

import argparse
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import uvicorn

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.api.application import Application
from rwkv_web.cli.api.arguments import MAX_REQUESTS
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.static_site.server import Finder
from rwkv_web.engine import Engine, load
from rwkv_web.errors import OptionError
from rwkv_web.routes import Routes

CLOSING_SECONDS = 5


class ApiServer(uvicorn.Server):
    def __init__(
        self, application: Application, engine: Engine, ready: Callable[[], object]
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
                timeout_graceful_shutdown=CLOSING_SECONDS,
            )
        )
        self._engine, self._ready = engine, ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._engine.dispose()  # replies under way end with an error, and are not waited for
        await super().shutdown(sockets)


async def serve(
    arguments: argparse.Namespace,
    files: Mapping[str, Path],
    access: Access,
    find: Finder,
    listener: socket.socket,
    ready: Callable[[], object],
) -> None:
    async with await _load(arguments) as engine:
        if engine.info.name in files:
            raise OptionError(f"A state cannot be called {engine.info.name}, as the model is.")
        routes = Routes(engine, {name: await engine.load_state(files[name]) for name in files})
        application = Application(routes, access, arguments.max_requests or MAX_REQUESTS, find)
        await ApiServer(application, engine, ready).serve([listener])


async def _load(arguments: argparse.Namespace) -> Engine:
    line = ProgressLine()
    try:
        return await load(
            arguments.model,
            backend=arguments.backend or "auto",
            quant=arguments.quant or "none",
            lora=arguments.lora,
            lora_alpha=arguments.lora_alpha,
            tokenizer=arguments.tokenizer,
            on_progress=lambda stage, *sizes: (
                line.show(stage, *sizes) if stage == "download" else 0
            ),
        )
    finally:
        line.clear()
