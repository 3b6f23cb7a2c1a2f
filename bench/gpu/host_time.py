"""The host's time for a token in the browser, sampling included, beside one argsort."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import beside
from bench.support.models import random_model

TIMED_TOKENS = 12
SAMPLINGS = {
    "the chat preset": {
        "temperature": 1,
        "top_p": 0.5,
        "presence_penalty": 2,
        "frequency_penalty": 0.1,
    },
    "greedy": {"temperature": 0},
}

# All but the wait from submit to read-back counts. A step encoded ahead lies inside that wait.
MEASURE = """
import json, time
import numpy as np
import rwkv_web

async def host_ms_per_token(seed):
    stream = await engine.completions.create(
        prompt="Once", max_tokens=1 + tokens, seed=seed, stream=True, logit_bias={0: -100},
        **sampling,
    )
    await anext(stream)  # the prompt is not timed
    waited_before = counts["waited_ns"]
    started = time.perf_counter()
    async for chunk in stream:
        json.dumps(chunk)  # as it would be for the page
    elapsed_ms = 1e3 * (time.perf_counter() - started)
    waited_ms = (counts["waited_ns"] - waited_before) / 1e6
    return (elapsed_ms - waited_ms) / tokens

def argsort_ms(logits, repeats=10):
    started = time.perf_counter()
    for _ in range(repeats):
        np.argsort(logits)
    return 1e3 * (time.perf_counter() - started) / repeats

samples = {"a token": [], "argsort": []}
async with await rwkv_web.load(model, backend="webgpu") as engine:
    counts = engine.loaded.runner.backend.device.counts
    logits = await engine.logits([1, 2, 3])
    await host_ms_per_token(seed=rounds)  # warms up
    for seed in range(rounds):
        samples["a token"].append(await host_ms_per_token(seed))
        samples["argsort"].append(argsort_ms(logits))

    async with engine.loaded.runner.sequence() as sequence:
        before = counts.copy()
        await sequence.predict([1])
        step_counts = counts - before
samples, step_counts
"""


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        for name, sampling in SAMPLINGS.items():
            samples, counts = python(
                MEASURE,
                model=model,
                rounds=rounds,
                tokens=TIMED_TOKENS,
                sampling=sampling,
                timeout=LONG,
            )
            print(beside(f"host time with {name}, ms", samples))
    print(
        f"A token takes {counts['dispatches']} dispatches, {counts['submits']} submit and "
        f"{counts['read_backs']} read-back."
    )
