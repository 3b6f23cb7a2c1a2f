"""Native WebGPU beside web-rwkv-py, on one RWKV-6 f16 file."""

import asyncio
import time
from pathlib import Path

import numpy as np

import rwkv_web
from bench.figures import beside, in_turn
from bench.shapes import random_model
from tests.support.running import distance, some_tokens

PROMPT_TOKENS, REPLY_TOKENS = 128, 8
TOLERANCE = 0.02  # web-rwkv keeps activations as f16


def run(rounds: int, size: str = "0.1B") -> None:
    import web_rwkv_py

    with asyncio.Runner() as loop:
        path = loop.run(_st_file(size))
        ours = loop.run(rwkv_web.load(path, backend="webgpu"))
        theirs = web_rwkv_py.Model(str(path), quant=0, quant_nf4=0)
        prompt = some_tokens(PROMPT_TOKENS, 65_000)
        reply = some_tokens(REPLY_TOKENS, 65_000, seed=1)

        async def our_round() -> tuple[float, float, object]:
            async with ours._runner.sequence() as sequence:
                started = time.perf_counter()
                await sequence.predict(prompt)
                read = time.perf_counter()
                logits = [await sequence.predict([token]) for token in reply]
                return read - started, time.perf_counter() - read, logits

        def their_round() -> tuple[float, float, object]:
            theirs.clear_state()
            started = time.perf_counter()
            theirs.run(prompt)
            read = time.perf_counter()
            logits = [theirs.run([token]) for token in reply]
            return read - started, time.perf_counter() - read, logits

        sides = {"rwkv-web": lambda: loop.run(our_round()), "web-rwkv-py": their_round}
        taken = in_turn(sides, rounds)
        found = loop.run(ours.benchmark(1, 4, 1))

    error = distance(*(np.array(samples[-1][2]) for samples in taken.values()))
    if not error < TOLERANCE:
        raise RuntimeError(f"The outputs disagree, with a relative error of {error:.3g}")
    print(f"RWKV-6 {size} f16 on {found.adapter}; the logits differ by {error:.2%}")
    for work, tokens, index in [("decode", REPLY_TOKENS, 1), ("prefill", PROMPT_TOKENS, 0)]:
        rates = {
            name: [tokens / each[index] for each in samples] for name, samples in taken.items()
        }
        print(beside(f"{work}, tokens/s", rates))
    print(f"decoding reads {found.read_bytes_per_s / found.copy_bytes_per_s:.0%} of the copy rate")


async def _st_file(size: str) -> Path:
    source = random_model("6", size)
    path = source.with_suffix(".st")
    if not path.exists():
        await rwkv_web.convert(source, path)
    return path
