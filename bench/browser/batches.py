"""Tokens a second, over all sequences, when 1, 4 and 16 share each step."""

from bench.support.chromium import LONG, pyodide
from bench.support.figures import spread
from bench.support.models import random_model

BATCH_SIZES = [1, 4, 16]
REPLY_TOKENS = {"cpu": 16, "webgpu": 3}  # few, since the adapter may be software

MEASURE = """
import time
import rwkv_web

async def tokens_per_s(batch_size, tokens):
    started = time.perf_counter()
    await engine.completions.create(
        prompt=[1], n=batch_size, max_tokens=tokens, temperature=0, logit_bias={0: -100}
    )
    return batch_size * tokens / (time.perf_counter() - started)

rates = {}
async with await rwkv_web.load(model, backend=backend) as engine:
    for batch_size in batch_sizes:
        await tokens_per_s(batch_size, 2)  # reserves the slots
        rates[batch_size] = [await tokens_per_s(batch_size, tokens) for _ in range(rounds)]
engine.info.device, rates
"""


def run(rounds: int) -> None:
    with pyodide() as (python, site):
        model = site.publish(random_model("7"))
        for backend, tokens in REPLY_TOKENS.items():
            adapter, rates = python(
                MEASURE,
                model=model,
                backend=backend,
                batch_sizes=BATCH_SIZES,
                tokens=tokens,
                rounds=rounds,
                timeout=LONG,
            )
            print(f"RWKV-7 0.1B bf16 in Chromium on {backend} ({adapter})")
            for batch_size, samples in rates.items():
                print(f"  {batch_size:>2} at once: {spread(samples)} tokens/s")
