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

Sample = tuple[float, np.ndarray]  # seconds, and the logits after each step


def run(rounds: int, size: str = "0.1B") -> None:
    import web_rwkv_py

    with asyncio.Runner() as loop:
        path = loop.run(_st_file(size))
        ours = loop.run(rwkv_web.load(path, backend="webgpu"))
        theirs = web_rwkv_py.Model(str(path), quant=0, quant_nf4=0)
        prompt = some_tokens(PROMPT_TOKENS, 65_000)
        reply = some_tokens(REPLY_TOKENS, 65_000, seed=1)

        async def our_run(steps: list[list[int]]) -> Sample:
            async with ours._runner.sequence() as sequence:
                started = time.perf_counter()
                logits = [await sequence.predict(step) for step in steps]
                return time.perf_counter() - started, np.array(logits)

        def their_run(steps: list[list[int]]) -> Sample:
            theirs.clear_state()
            started = time.perf_counter()
            logits = [theirs.run(step) for step in steps]
            return time.perf_counter() - started, np.array(logits)

        found = loop.run(ours.benchmark(1, 4, 1))
        print(f"RWKV-6 {size} f16 on {found.adapter}")
        # Decoding starts from an empty state. On lavapipe, web-rwkv-py's state after a step of
        # several tokens is wrong: its next logits are 40% off the official package's.
        for work, steps in [("decode", [[token] for token in reply]), ("prefill", [prompt])]:
            sides = {
                "rwkv-web": lambda steps=steps: loop.run(our_run(steps)),
                "web-rwkv-py": lambda steps=steps: their_run(steps),
            }
            _report(work, sum(map(len, steps)), in_turn(sides, rounds))
    print(f"decoding reads {found.read_bytes_per_s / found.copy_bytes_per_s:.0%} of the copy rate")


def _report(work: str, tokens: int, taken: dict[str, list[Sample]]) -> None:
    error = distance(*(samples[-1][1] for samples in taken.values()))
    if not error < TOLERANCE:
        raise RuntimeError(f"The logits of {work} disagree, with a relative error of {error:.3g}")
    rates = {name: [tokens / seconds for seconds, _ in each] for name, each in taken.items()}
    print(beside(f"{work}, tokens/s", rates), f"(the logits differ by {error:.2%})")


async def _st_file(size: str) -> Path:
    source = random_model("6", size)
    path = source.with_suffix(".st")
    if not path.exists():
        await rwkv_web.convert(source, path)
    return path
