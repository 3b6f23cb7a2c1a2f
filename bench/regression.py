"""Decode, prefill and a tuning step, beside another installation of rwkv-web.

Each side is a process that keeps its model loaded, and the two take turns. A ratio above 1 means
that this installation is the faster.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.support.figures import beside, in_turn
from bench.support.gguf_files import gguf_file

# Tokens read, written and tuned on. A software adapter takes minutes over more.
WORK = {"cpu": (128, 64, 128), "webgpu": (32, 8, 16)}

# It uses only public calls, so that it runs on any release. One line in, one sample out.
SAMPLER = """
import asyncio, json, sys, rwkv_web

async def main(model, backend, read, written, tuned):
    async with await rwkv_web.load(model, backend=backend) as engine:
        while sys.stdin.readline():
            speeds = await engine.benchmark(read, written, 1)
            steps = []
            rows = [{"tokens": list(range(1, tuned + 1))}]
            await engine.tune(rows, steps=1, on_step=steps.append)
            sample = {
                "decode": speeds.decode_tokens_per_s.median,
                "prefill": speeds.prefill_tokens_per_s.median,
                "a tuning step": tuned / steps[0].seconds,
            }
            print(json.dumps(sample), flush=True)

asyncio.run(main(*sys.argv[1:3], *map(int, sys.argv[3:])))
"""


def run(rounds: int, against: str | None = None) -> None:
    if against is None:
        print("Skipped: give --against the Python of another installation.")
        return
    model = gguf_file("0.1B")
    for backend in WORK:
        print(f"RWKV-7 0.1B Q8_0 on {backend}, tokens a second")
        _compare({"this": sys.executable, "other": against}, model, backend, rounds)


def _compare(pythons: dict[str, str], model: Path, backend: str, rounds: int) -> None:
    arguments = ["-c", SAMPLER, str(model), backend, *map(str, WORK[backend])]
    with ExitStack() as processes:
        sides = {}
        for name, python in pythons.items():
            process = subprocess.Popen(
                [python, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            sides[name] = partial(_sample, processes.enter_context(process))
        samples = in_turn(sides, rounds)
    for work in samples["this"][0]:
        rates = {name: [sample[work] for sample in taken] for name, taken in samples.items()}
        print(beside(f"  {work}", rates), flush=True)


def _sample(process: "subprocess.Popen[str]") -> dict[str, float]:
    print(file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())
