"""How long a one-token request to the starter waits, while another client loads the port.

The server also has a model of the 0.1B shape, or of `--size`, with the World vocabulary. Each load
is sent once, probed until it ends or for a few seconds, and dropped. It needs Linux.
"""

import select
import time
from contextlib import ExitStack, closing
from statistics import median
from typing import Any

from bench.support.models import random_model
from bench.support.port import Port, serving
from rwkv_web.loaded.loading import STARTER

PROBE_SECONDS = 0.6  # for each round
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "a", "max_tokens": 10**6, "logit_bias": {"0": -100}}
TEXT = "Every request gets its turn, however long the others are. " * 32_000  # 1.9 million

Request = dict[str, Any]


def with_schema(properties: Request) -> Request:
    schema = {"name": "form", "schema": {"type": "object", "properties": properties}}
    return {"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": schema}}


def costly_schema(first: int) -> Request:
    patterns = (f"^.{{1,{most}}}$" for most in range(first, first + 300))
    return with_schema({pattern: {"type": "string", "pattern": pattern} for pattern in patterns})


def many_tools() -> Request:
    def tool(number: int) -> Request:
        fields = {f"f{n}": {"type": "string", "maxLength": number + n + 1} for n in range(20)}
        parameters = {"type": "object", "properties": fields}
        return {"type": "function", "function": {"name": f"t{number}", "parameters": parameters}}

    return {"messages": HELLO, "tools": [tool(number) for number in range(100)]}


def loads() -> dict[str, tuple[str, list[Request]]]:
    """Each load's route, and its requests. They go to the starter unless they name a model."""
    large = {"model": "large"}
    return {
        "none": (COMPLETIONS, []),
        "loading the large model": (COMPLETIONS, [large | {"prompt": "a", "max_tokens": 1}]),
        "a long prompt": (COMPLETIONS, [{"prompt": TEXT}]),
        "a long prompt, large model": (COMPLETIONS, [large | {"prompt": TEXT}]),
        "n of 16": (COMPLETIONS, [ENDLESS | {"n": 16}]),
        "n of 16, large model": (COMPLETIONS, [large | ENDLESS | {"n": 16}]),
        "n of 16, streamed and never read": (COMPLETIONS, [ENDLESS | {"n": 16, "stream": True}]),
        "100 requests with n of 128": (COMPLETIONS, [ENDLESS | {"n": 128}] * 100),
        "a costly schema": (CHAT, [costly_schema(1300)]),
        "20 costly schemas": (CHAT, [costly_schema(1600 + n) for n in range(20)]),
        "100 tools": (CHAT, [many_tools()]),
        "20,000 messages": (CHAT, [{"messages": HELLO * 20_000}]),
        "a huge text to tokenize": ("/tokenize", [large | {"prompt": TEXT}]),
        "a million token ids": (COMPLETIONS, [{"prompt": [97] * 10**6}]),
        "a long prompt to score": (
            COMPLETIONS,
            [{"prompt": TEXT[:20_000], "echo": True, "logprobs": 20, "max_tokens": 0}],
        ),
        "2,048 embeddings": ("/v1/embeddings", [{"input": [TEXT[:500]] * 2048}]),
    }


def probe(port: Port) -> tuple[float, float]:
    """The seconds that a new chat with a reply of one token takes, and the server's CPU time."""
    messages = [{"role": "user", "content": f"It is {time.time()}."}]
    started, busy_before = time.perf_counter(), port.busy_seconds()
    status, body = port.post(CHAT, {"messages": messages, "max_tokens": 1})
    assert status == 200, body
    return time.perf_counter() - started, port.busy_seconds() - busy_before


def measure(port: Port, route: str, requests: list[Request], seconds: float) -> str:
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(port.send(route, each))) for each in requests]
        awaited = [
            connection.sock
            for connection, request in zip(connections, requests, strict=True)
            if not request.get("stream")
        ]
        started = time.perf_counter()
        waits = [probe(port)]
        outcome = "still running"
        while time.perf_counter() - started < seconds:
            if select.select(awaited, [], [], 0.02)[0]:
                outcome = f"{connections[0].getresponse().status} after "
                outcome += f"{time.perf_counter() - started:.1f} s"
                break
            waits.append(probe(port))
    probe(port)  # and so wait until the server has dropped the load
    times, cpu_times = zip(*waits, strict=True)
    worst = f"worst {max(times):.2f} s ({max(cpu_times):.2f} s of the server's CPU time)"
    return f"median {median(times):.3f} s, {worst}; the load: {outcome}"


def reply_seconds(port: Port, model: str, tokens: int) -> float:
    started = time.perf_counter()
    port.post(COMPLETIONS, ENDLESS | {"model": model, "max_tokens": tokens})
    return time.perf_counter() - started


def run(rounds: int, size: str | None) -> None:
    large = random_model("7", size or "0.1B")
    with serving("--model", f"starter={STARTER}", "--model", f"large={large}") as port:
        probe(port)
        for name, (route, requests) in loads().items():
            print(f"{name}: {measure(port, route, requests, rounds * PROBE_SECONDS)}", flush=True)

        for model, tokens in [("starter", 1000), ("large", 40)]:
            alone = reply_seconds(port, model, tokens)
            with closing(port.send(COMPLETIONS, {"model": model, "prompt": TEXT[:200_000]})):
                time.sleep(0.5)
                slowdown = reply_seconds(port, model, tokens) / alone
            print(f"A long prompt slows a reply of {model} {slowdown:.1f} times")
