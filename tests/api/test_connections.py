"""Clients that stall, and the log. Every request goes to a loopback port that the test opened."""

import asyncio
import json
import os
import re
import socket
from contextlib import ExitStack

import pytest

from rwkv_web.cli.api import application, connections, log
from rwkv_web.cli.api.access import Access
from tests.support.api import running_api, until

SHORT = {"prompt": "a", "max_tokens": 1}
ENDLESS_STREAM = {"prompt": "a", "max_tokens": 10**6, "logit_bias": {"97": 100}, "n": 16}
ENDLESS_STREAM |= {"stream": True, "logprobs": 20}
LARGE_REPLY = {"prompt": "a" * 10_000, "echo": True, "n": 100, "max_tokens": 0}


def send(api, request=None, length=None):
    """A client that has sent this request, or only announced one, and reads nothing."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", api.port))
    body = b"" if request is None else json.dumps(request).encode()
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
    client.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return client


@pytest.mark.parametrize("request_", [ENDLESS_STREAM, LARGE_REPLY], ids=["stream", "whole"])
async def test_a_client_that_never_reads_loses_its_place(api, engine, monkeypatch, request_):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.15)
    with send(api, request_):
        await until(lambda: len(api.log) == 2)
        assert "had stopped reading" in api.log[0] and "ended=disconnected" in api.log[1]
        assert (api.application.active_requests, engine.loaded.runner.open_sequences) == (0, 0)


async def test_a_connection_that_never_asks_is_closed(api, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", api.port)
    writer.write(b"GET /v1/mod")
    assert await reader.read() == b""
    writer.close()


async def test_stopping_waits_for_no_client_and_logs_no_failure(engine, caplog):
    with ExitStack() as clients:
        async with asyncio.timeout(30), running_api(engine) as api:
            for request, length in [(LARGE_REPLY, None), (ENDLESS_STREAM, None), (None, 9)]:
                clients.enter_context(send(api, request, length))
            await until(lambda: api.application.active_requests == 3)
    assert (api.application.active_requests, len(api.log), caplog.text) == (0, 3, "")


async def test_large_requests_share_a_limit_that_small_ones_pass(api, monkeypatch):
    monkeypatch.setattr(application, "MAX_LARGE_BODIES_BYTES", 10**6)
    large = json.dumps(SHORT).ljust(300_000)
    with send(api, length=10**6):
        await until(lambda: api.application.active_requests)
        assert (await api.http.post("/v1/completions", content=large)).status_code == 429
        assert (await api.http.post("/v1/completions", json=SHORT)).status_code == 200
    await until(lambda: not api.application.active_requests)
    assert (await api.http.post("/v1/completions", content=large)).status_code == 200


async def test_health_needs_no_key_and_no_place(engine):
    key = {"Authorization": "Bearer right"}
    async with running_api(engine, access=Access("right"), max_requests=0) as api:
        assert (await api.http.get("/v1/models", headers=key)).status_code == 429
        assert (await api.http.get("/health")).json() == {"status": "ok"}
        with_key = await api.http.get("/health", headers=key)
        assert with_key.json() == {"status": "ok", "loaded": [engine.info.name]}


async def test_each_request_and_refusal_has_a_line_with_none_of_its_text(api):
    secret = {"prompt": "SECRET", "model": "SECRET", "max_tokens": 1, "SECRET": 1}
    await api.http.post("/v1/completions?key=SECRET", json=secret)
    await api.http.post("/v1/completions", json=secret | {"stream": True})
    await api.http.post("/v1/completions", json=secret | {"temperature": "SECRET"})
    await api.http.post("/v1/completions", content="SECRET")
    await api.http.get("/v1/models", headers={"Origin": "https://SECRET.test"})
    await until(lambda: len(api.log) == 5)
    assert [re.sub(r" [\d.]+s", "", line) for line in api.log] == [
        "POST /v1/completions 200 model=starter.safetensors",
        "POST /v1/completions 200 model=starter.safetensors",
        "POST /v1/completions 400 model=starter.safetensors error=option param=temperature",
        "POST /v1/completions 400 error=option",
        "GET /v1/models 403 error=origin_not_allowed",
    ]


def test_a_log_that_nobody_reads_drops_lines_and_holds_up_nothing(monkeypatch):
    monkeypatch.setattr(log, "MAX_WAITING_LINES", 10)
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, log.Log(writing) as subject:  # noqa: PTH123
        for _ in range(1000):
            subject.write("a\nforged line \x1b[2J" + " " * 1000)
        assert reader.readline().rstrip().endswith(rb" a\nforged line \x1b[2J")
        reader.close()
    os.close(writing)
