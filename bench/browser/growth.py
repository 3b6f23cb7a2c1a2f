"""Decode time, prefill time and memory from 100 to 10,000 tokens of context, in Chromium."""

from bench.support.chromium import LONG, pyodide

MEASURE = """
import statistics, time
import rwkv_web
from rwkv_web.benchmark import heap_bytes

rows = []
async with await rwkv_web.load(backend=backend) as engine:
    await engine.logits([1] * 100)
    for context in (100, 1_000, 10_000):
        async with engine.loaded.runner.sequence() as sequence:
            started = time.perf_counter()
            await sequence.predict([32 + n % 90 for n in range(context)])
            prefill, decode = time.perf_counter() - started, []
            for _ in range(rounds):
                started = time.perf_counter()
                for token in range(32, 72):
                    await sequence.predict([token])
                decode.append((time.perf_counter() - started) / 40)
            buffers = (await engine.diagnostics()).get("counts", {}).get("buffer_bytes", 0)
        rows.append((context, prefill / context, statistics.median(decode), heap_bytes(), buffers))
engine.info.device, rows
"""


def run(rounds: int) -> None:
    with pyodide() as (python, _):
        for backend in ("cpu", "webgpu"):
            adapter, rows = python(MEASURE, backend=backend, rounds=rounds, timeout=LONG)
            print(f"The starter model on {backend} ({adapter})")
            for context, prefill, decode, heap, buffers in rows:
                print(
                    f"  {context:>6,} tokens: prefill {1e3 * prefill:.3f} ms a token, decode "
                    f"{1e3 * decode:.2f} ms, heap {heap >> 20} MiB, GPU {buffers / 2**20:.1f} MiB"
                )
