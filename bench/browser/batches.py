"""Tokens a second, over all sequences, when 1, 4 and 16 share each step."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import spread
from bench.support.models import random_model

MEASURE = """
import time
import rwkv_web

rates = {}
async with await rwkv_web.load(model, backend=backend) as engine:
    async def seconds(n, tokens):
        started = time.perf_counter()
        await engine.completions.create(
            prompt=[1], n=n, max_tokens=tokens, temperature=0, logit_bias={0: -100}
        )
        return time.perf_counter() - started

    for n in (1, 4, 16):
        await seconds(n, 2)
        rates[n] = [n * tokens / await seconds(n, tokens) for _ in range(rounds)]
engine.info.device, rates
"""


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        for backend, tokens in [("cpu", 16), ("webgpu", 3)]:
            adapter, rates = python(
                MEASURE, model=model, backend=backend, tokens=tokens, rounds=rounds, timeout=LONG
            )
            print(f"RWKV-7 0.1B bf16 in Chromium on {backend} ({adapter})")
            for size, samples in rates.items():
                print(f"  {size:>2} at once: {spread(samples)} tokens/s")
