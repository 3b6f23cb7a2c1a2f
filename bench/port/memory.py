"""The port's memory over 20,000 requests, good and bad, beside clients that never read.

The model is the starter, whose prefix cache fills its 96 MiB on the way.
It takes some minutes, and needs Linux.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from bench.port.fairness import CHAT, COMPLETIONS, ENDLESS, with_schema
from bench.support.port import Port, serving
from rwkv_web.loaded.loading import STARTER

REQUESTS = 20_000
REPORT_EVERY = 2_000
CLIENTS = 8


def send(port: Port, number: int) -> None:
    """One of ten kinds of request. Each has text of its own, so that every cache fills."""
    text = f"Number {number}."
    messages = [{"role": "user", "content": text}]
    schema = with_schema({text: {"type": "string", "pattern": f"^{number}[a-z]{{1,3}}$"}})
    kinds: list[tuple[str, dict[str, Any], int]] = [
        (CHAT, {"messages": messages, "max_tokens": 1}, 200),
        (CHAT, {"messages": messages, "max_tokens": 2, "stream": True, "n": 2}, 200),
        (CHAT, schema | {"max_tokens": 2}, 200),
        (COMPLETIONS, {"prompt": text, "max_tokens": 1, "logprobs": 2, text: 1}, 200),
        ("/v1/embeddings", {"input": text}, 200),
        ("/tokenize", {"prompt": text}, 200),
        (CHAT, {"messages": messages, "model": [text]}, 400),
        (CHAT, {"messages": messages, "temperature": -number}, 400),
        (f"/v1/{number}", {}, 404),
    ]
    kind = number % (len(kinds) + 1)
    if kind == len(kinds):  # a client that goes away after its first token
        with closing(port.send(COMPLETIONS, ENDLESS | {"prompt": text, "stream": True})) as gone:
            gone.getresponse().readline()
        return
    route, request, expected = kinds[kind]
    status, body = port.post(route, request)
    assert status == expected, json.loads(body)


def run(rounds: int) -> None:
    with serving("--model", STARTER) as port, ExitStack() as stack:
        print(f"At the start: {port.memory():.0f} MiB")
        clients = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        for first in range(0, REQUESTS, REPORT_EVERY):
            never_read = ENDLESS | {"n": 16, "stream": True, "logprobs": 20}
            stack.enter_context(closing(port.send(COMPLETIONS, never_read)))
            list(clients.map(partial(send, port), range(first, first + REPORT_EVERY)))
            print(f"After {first + REPORT_EVERY:,} requests: {port.memory():.0f} MiB", flush=True)
