"""Decode time, prefill time and memory from 100 to 10,000 tokens of context, in Chromium."""

from bench.support.chromium import LONG, pyodide

CONTEXT_TOKENS = [100, 1_000, 10_000]

MEASURE = """
import statistics, time
import rwkv_web
from rwkv_web.benchmark import heap_bytes

DECODED_TOKENS = 40

def printable_ids(count):
    return [32 + n % 90 for n in range(count)]  # the starter's ids are bytes

async def ms_per_token(sequence, steps):
    started = time.perf_counter()
    for tokens in steps:
        await sequence.predict(tokens)
    return 1e3 * (time.perf_counter() - started) / sum(map(len, steps))

async def measure(context):
    one_at_a_time = [[token] for token in printable_ids(DECODED_TOKENS)]
    async with engine.loaded.runner.sequence() as sequence:
        prefill = await ms_per_token(sequence, [printable_ids(context)])
        decode = [await ms_per_token(sequence, one_at_a_time) for _ in range(rounds)]
        counts = (await engine.diagnostics()).get("counts", {})  # only webgpu has them
    return {
        "prefill_ms": prefill,
        "decode_ms": statistics.median(decode),
        "heap_mib": heap_bytes() / 2**20,
        "gpu_mib": counts.get("buffer_bytes", 0) / 2**20,
    }

async with await rwkv_web.load(backend=backend) as engine:
    await engine.logits(printable_ids(100))  # warms up
    rows = [await measure(context) for context in contexts]
engine.info.device, rows
"""


def run(rounds: int) -> None:
    with pyodide() as (python, _):
        for backend in ("cpu", "webgpu"):
            adapter, rows = python(
                MEASURE, backend=backend, contexts=CONTEXT_TOKENS, rounds=rounds, timeout=LONG
            )
            print(f"The starter model on {backend} ({adapter})")
            for context, row in zip(CONTEXT_TOKENS, rows, strict=True):
                print(
                    f"  {context:>6,} tokens: prefill {row['prefill_ms']:.3f} ms a token, "
                    f"decode {row['decode_ms']:.2f} ms, heap {row['heap_mib']:.0f} MiB, "
                    f"GPU {row['gpu_mib']:.1f} MiB"
                )
