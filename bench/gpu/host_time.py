"""The host's time for a token in the browser, sampling included, beside one argsort."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside
from bench.support.models import random_model

# All but the wait from submit to read-back counts. A step encoded ahead lies inside that wait.
MEASURE = """
import json, time
import numpy as np
import rwkv_web

engine = await rwkv_web.load(model, backend="webgpu")
counts = engine.loaded.runner.backend.device.counts
logits = await engine.logits([1, 2, 3])
samples = {"a token": [], "argsort": []}
for seed in range(rounds + 1):
    stream = await engine.completions.create(
        prompt="Once", max_tokens=tokens + 2, seed=seed, stream=True, logit_bias={0: -100}, **preset
    )
    await anext(stream)
    before, started = counts.copy(), time.perf_counter()
    async for chunk in stream:
        json.dumps(chunk)
    seconds, used = time.perf_counter() - started, counts - before
    samples["a token"].append((1e3 * seconds - used["waited_ns"] / 1e6) / (tokens + 1))
    started = time.perf_counter()
    for _ in range(10):
        np.argsort(logits)
    samples["argsort"].append(1e2 * (time.perf_counter() - started))

async with engine.loaded.runner.sequence() as sequence:
    before = counts.copy()
    await sequence.predict([1])
    step = counts - before
await engine.dispose()
{name: each[1:] for name, each in samples.items()}, step
"""
PRESET = {"temperature": 1, "top_p": 0.5, "presence_penalty": 2, "frequency_penalty": 0.1}


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        for name, preset in [("the chat preset", PRESET), ("greedy", {"temperature": 0})]:
            samples, step = python(
                MEASURE, model=model, rounds=rounds, tokens=12, preset=preset, timeout=LONG
            )
            print(beside(f"host time with {name}, ms", samples))
    print(
        "a token takes {dispatches} dispatches, {submits} submit, {read_backs} read-back".format(
            **step
        )
    )
