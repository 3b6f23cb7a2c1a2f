"""Speculative decoding in Chromium: the rate when read-backs are slow, and the GPU's idle time.

The starter is tiny, so that a software adapter's step is about as short as a card's is with a real
model. The other model has as many logits as a real one, to draw from and to mask. Those alone take
a software adapter some 30 ms a step, so its replies are short.
"""

import sys
from typing import Any

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside, spread
from bench.support.models import CACHE
from tests.support.browser import Python
from tests.support.weights import random_weights, save_pth

DELAY_MS = 50
STARTER_TOKENS = 192
WIDE_MODEL_TOKENS = 48
WARM_UP_TOKENS = 16
UNSPECULATED_TOKENS = 24  # with run_ahead off, when every token waits for the delay

# Delays each read-back by `gpu.delay` ms. The queue counts as empty from the report that all
# submitted work is done until the next submit.
WATCH_THE_GPU = """
const { mapAsync } = GPUBuffer.prototype;
const { submit } = GPUQueue.prototype;
const gpu = { delay: 0, pending: 0, emptySince: 0, emptyMs: 0 };
GPUBuffer.prototype.mapAsync = async function (...parts) {
  await mapAsync.apply(this, parts);
  if (gpu.delay) await new Promise((resolve) => setTimeout(resolve, gpu.delay));
};
GPUQueue.prototype.submit = function (buffers) {
  if (gpu.pending === 0) gpu.emptyMs += performance.now() - gpu.emptySince;
  gpu.pending += 1;
  submit.call(this, buffers);
  this.onSubmittedWorkDone().then(() => {
    gpu.pending -= 1;
    if (gpu.pending === 0) gpu.emptySince = performance.now();
  });
};
globalThis.watchedGpu = gpu;
"""
MEASURE = """
import asyncio, time
import js, rwkv_web

gpu = js.watchedGpu

async def reply(engine, delay, seed, **changes):
    '''A reply's text and rate, and the percentage of its time for which the GPU had no work.'''
    await asyncio.sleep(0.3)  # for bursts that were abandoned
    gpu.delay = delay
    gpu.emptySince = js.performance.now()
    gpu.emptyMs = 0
    started = time.perf_counter()
    answer = await engine.chat.completions.create(
        messages=[{"role": "user", "content": "Tell a story."}], seed=seed, **request | changes
    )
    seconds = time.perf_counter() - started
    gpu.delay = 0
    message = answer["choices"][0]["message"]
    calls = [call["function"]["arguments"] for call in message.get("tool_calls") or []]
    return {
        "text": (message["content"] or "") + "".join(calls),
        "tokens": answer["usage"]["completion_tokens"],
        "rate": answer["usage"]["extra"]["decode_tokens_per_s"],
        "idle": 100 * gpu.emptyMs / (1000 * seconds),
    }

found = [[] for _ in delays]
async with await rwkv_web.load(model, backend="webgpu", run_ahead=run_ahead) as engine:
    # So that the reply goes on, and a string too: a lone quote opens it, and nothing closes it.
    token_bytes = engine.loaded.require_tokenizer().token_bytes
    ends = [token for token, data in enumerate(token_bytes) if b'"' in data or b"\\n" in data]
    (quote,) = await engine.tokenize('"')
    request["logit_bias"] = dict.fromkeys([0, *ends], -100) | {quote: -50}
    await reply(engine, 0, seed=0, max_tokens=warm_up_tokens)  # builds the masks
    for seed in range(rounds):
        for replies, delay in zip(found, delays):
            replies.append(await reply(engine, delay, seed))
found
"""

CHAT_PRESET = {
    "temperature": 1,
    "top_p": 0.5,
    "presence_penalty": 2,
    "frequency_penalty": 0.1,
    "penalty_decay": 0.99,
}
STRING = {"type": "string"}
NOTE = {"type": "object", "properties": {"text": STRING}, "required": ["text"]}
REQUESTS: dict[str, dict[str, Any]] = {
    "free text, greedy": {"temperature": 0},
    "free text": {},
    "a repeated class": {"response_format": {"type": "regex", "regex": "[a-z ]+"}},
    "a JSON string": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": STRING}}
    },
    "a whole tool call, of one string": {
        "tools": [{"type": "function", "function": {"name": "note", "parameters": NOTE}}],
        "tool_choice": "required",
    },
}

Replies = list[dict[str, Any]]  # what the page's `reply` gives, for each seed


def run(rounds: int) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    flat = save_pth(random_weights("7", layers=2, width=16, vocab=65536), CACHE / "flat.pth")
    with pyodide() as (python, site):
        python("from pyodide.code import run_js\nrun_js(code)\nNone", code=WATCH_THE_GPU)
        models = [
            ("The starter", None, STARTER_TOKENS),
            ("2 x 16 with 65,536 flat logits", site.publish(flat), WIDE_MODEL_TOKENS),
        ]
        for title, model, tokens in models:
            print(f"{title}, tokens/s", flush=True)
            for name, request in REQUESTS.items():
                _compare_delays(python, model, name, request | {"max_tokens": tokens}, rounds)
            request = {"max_tokens": UNSPECULATED_TOKENS}
            slowed, usual = _measure(python, model, request, rounds, [DELAY_MS, 0], run_ahead=False)
            _print_rates("free text with run_ahead off", slowed, usual)


def _compare_delays(
    python: Python, model: str | None, name: str, request: dict[str, Any], rounds: int
) -> None:
    slowed, usual = _measure(python, model, request, rounds, [DELAY_MS, 0], run_ahead=True)
    (unspeculated,) = _measure(python, model, request, rounds, [0], run_ahead=False)
    _print_rates(name, slowed, usual)
    tokens, rate = spread(_column(usual, "tokens")), spread(_column(unspeculated, "rate"))
    print(f"    {tokens} tokens. With run_ahead off: {rate}", flush=True)
    texts = _column(usual, "text")
    if _column(slowed, "text") != texts or _column(unspeculated, "text") != texts:
        sys.exit("A seed gave different texts.")


def _measure(
    python: Python,
    model: str | None,
    request: dict[str, Any],
    rounds: int,
    delays: list[int],
    run_ahead: bool,
) -> list[Replies]:
    """The replies with each delay."""
    found: list[Replies] = python(
        MEASURE,
        model=model,
        request=CHAT_PRESET | request,
        rounds=rounds,
        delays=delays,
        run_ahead=run_ahead,
        warm_up_tokens=WARM_UP_TOKENS,
        timeout=LONG,
    )
    return found


def _print_rates(name: str, slowed: Replies, usual: Replies) -> None:
    rates = {f"{DELAY_MS} ms slower": _column(slowed, "rate"), "as it is": _column(usual, "rate")}
    print(beside(f"  {name}", rates))
    print(f"    The GPU's queue is empty for {spread(_column(usual, 'idle'))}% of the reply.")


def _column(replies: Replies, key: str) -> list[Any]:
    return [reply[key] for reply in replies]
