"""The API's server in this process, on a loopback port of its own."""

import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2
import openai

from rwkv_web.cli.api.access import Access
from rwkv_web.cli.api.application import Application
from rwkv_web.cli.api.server import ApiServer
from rwkv_web.routes import ModelPool, PoolEntry, Routes, ServedModel
from rwkv_web.serving import RequestContext


@dataclass
class RunningApi:
    application: Application
    port: int
    http: httpx2.AsyncClient
    client: openai.AsyncOpenAI
    log: list[str]


def pool_of(engine, states=None):
    """A pool of one loaded engine, with each of `states` as a further model of that name."""

    def served(name, **options):
        context = RequestContext(ignore_unknown=True, model_name=name)
        return ServedModel(name, engine, context, **options)

    base_name = engine.info.name
    family = {base_name: served(base_name)}
    for name, state in (states or {}).items():
        family[name] = served(name, state=state, base_name=base_name)

    async def load():
        return family

    return ModelPool([PoolEntry(base_name, {name: name for name in family}, 0, load)], budget=0)


@asynccontextmanager
async def running_api(engine, states=None, access=None, max_requests=128, files=None):
    """Ending it disposes of the engine, as Ctrl-C does."""
    pool = pool_of(engine, states)
    await pool.load(engine.info.name)
    log = []
    ready = asyncio.Event()
    application = Application(
        Routes(pool), access or Access(), max_requests, (files or {}).get, log.append
    )
    server = ApiServer(application, pool, log.append, ready.set)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Connections inherit this, so that a client that reads nothing soon stalls.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        port = listener.getsockname()[1]
        serving = asyncio.create_task(server.serve([listener]))
        await ready.wait()
        url = f"http://127.0.0.1:{port}"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
                client = openai.AsyncOpenAI(
                    base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http
                )
                yield RunningApi(application, port, http, client, log)
        finally:
            server.should_exit = True
            await serving


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
