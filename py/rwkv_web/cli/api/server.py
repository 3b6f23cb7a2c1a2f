"""The server of `serve --api`: it loads the model, and runs on uvicorn until Ctrl-C."""

import argparse
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import uvicorn

from rwkv_web.checkpoint.defaults import CHAT_FORMAT
from rwkv_web.cli.api.access import Access
from rwkv_web.cli.api.application import Application
from rwkv_web.cli.api.arguments import DEFAULT_MAX_REQUESTS
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.options.replies import given_settings
from rwkv_web.cli.static_site.server import Finder
from rwkv_web.engine import Engine, load
from rwkv_web.errors import OptionError
from rwkv_web.loaded.initial_state import open_initial_state
from rwkv_web.routes import ModelPool, PoolEntry, Routes, ServedModel
from rwkv_web.serving import RequestContext
from rwkv_web.serving.requests import CHAT_DEFAULTS

CLOSING_SECONDS = 5


class ApiServer(uvicorn.Server):
    """uvicorn's server. It calls `ready` once it answers, and disposes of the engine at the end."""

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
        self._engine = engine
        self._ready = ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._engine.dispose()  # replies under way end with an error, and are not waited for
        await super().shutdown(sockets)


async def serve(
    arguments: argparse.Namespace,
    state_files: Mapping[str, Path],
    access: Access,
    find: Finder,
    listener: socket.socket,
    ready: Callable[[], object],
) -> None:
    """Answer on `listener` until Ctrl-C. Each of `state_files` is a model of that name."""
    async with await _load(arguments) as engine:
        if engine.info.name in state_files:
            raise OptionError(f"A state cannot be called {engine.info.name}, as the model is.")
        defaults = given_settings(arguments, CHAT_DEFAULTS)
        context = RequestContext(True, engine.info.name, defaults, arguments.system)
        base = ServedModel(engine.info.name, engine, context)
        family = {base.name: base}
        for name, file in state_files.items():
            family[name] = await _load_state(base, name, file)

        async def load_family() -> dict[str, ServedModel]:
            return family

        entry = PoolEntry(base.name, {name: name for name in family}, 0, load_family)
        routes = Routes(ModelPool([entry], 0))
        max_requests = arguments.max_requests or DEFAULT_MAX_REQUESTS
        application = Application(routes, access, max_requests, find)
        await ApiServer(application, engine, ready).serve([listener])


async def _load_state(base: ServedModel, name: str, file: Path) -> ServedModel:
    """A tuned state as a model. It chats in the format that it would as the initial state."""
    loaded = base.engine.loaded
    initial = await open_initial_state(file, loaded.runner.model)
    defaults = replace(loaded, variant=replace(loaded.variant, chosen_state=initial)).defaults
    chat_format = {name: defaults[name] for name in CHAT_FORMAT if name in defaults}
    context = replace(
        base.context, model_name=name, defaults={**chat_format, **base.context.defaults}
    )
    return ServedModel(name, base.engine, context, loaded.checked_state(initial.state), base.name)


async def _load(arguments: argparse.Namespace) -> Engine:
    line = ProgressLine()

    def show_download(stage: str, done: int, total: int) -> None:
        if stage == "download":
            line.show(stage, done, total)

    try:
        return await load(
            arguments.model,
            backend=arguments.backend or "auto",
            quant=arguments.quant or "none",
            lora=arguments.lora,
            lora_alpha=arguments.lora_alpha,
            tokenizer=arguments.tokenizer,
            on_progress=show_download,
        )
    finally:
        line.clear()
