"""The native cpu back end beside llama.cpp, on the same files and threads.

Our decode includes drawing each token, and llama-bench's does not. Peak memory needs Linux.
"""

import asyncio
import json
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import rwkv_web
from bench.support.figures import beside, in_turn
from bench.support.gguf_files import TYPES, gguf_file, llama_program

# Tokens read, and written.
WORK = {"0.1B": (128, 64), "0.4B": (128, 32), "1.5B": (64, 16), "2.9B": (64, 16)}
TARGETS = "Targets: decode 1x, prefill 0.7x, and memory within 1.5 times the file plus 100 MB."
# `getrusage` would count the memory that the parent had when it started this process.
CHAT = """
import asyncio, re, sys, rwkv_web
async def main():
    async with await rwkv_web.load(sys.argv[1], backend="cpu") as engine:
        await engine.completions.create(prompt="A long prompt. " * 32, max_tokens=16)
asyncio.run(main())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run(rounds: int, size: str | None = None) -> None:
    print(TARGETS)
    for each in [size] if size else ["0.1B", "1.5B"]:
        _compare(each, rounds)


def _compare(size: str, rounds: int) -> None:
    model, (read, written) = gguf_file(size), WORK[size]
    with asyncio.Runner() as loop:
        engine = loop.run(rwkv_web.load(model, backend="cpu"))
        threads = loop.run(engine.diagnostics())["threads"]

        def ours() -> dict[str, float]:
            found = loop.run(engine.benchmark(read, written, 1))
            decode, prefill = found.decode_tokens_per_s, found.prefill_tokens_per_s
            return {"decode": decode.median, "prefill": prefill.median}

        theirs = partial(_llama_bench, model, threads, read, written)
        taken = in_turn({"rwkv-web": ours, "llama.cpp": theirs}, rounds)
        print(
            f"RWKV-7 {size} {TYPES[size]}: {engine.info.device} in wasmtime {version('wasmtime')},"
            f" beside llama.cpp b{taken['llama.cpp'][0]['build']:.0f}"
        )
        loop.run(engine.dispose())
    for work in ("decode", "prefill"):
        rates = {name: [sample[work] for sample in each] for name, each in taken.items()}
        print(beside(f"  {work}, tokens a second", rates))
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", CHAT, model]))
    file = model.stat().st_size
    allowed = 1.5 * file + 1e8
    print(f"  memory, MB: file {file / 1e6:.0f}, peak {peak / 1e6:.0f}, target {allowed / 1e6:.0f}")


def _llama_bench(model: Path, threads: int, read: int, written: int) -> dict[str, float]:
    options = f"-t {threads} -p {read} -n {written} -r 1 -ngl 0 -o json".split()
    command = [str(llama_program("llama-bench")), "-m", str(model), *options]
    prompt, reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return {"decode": reply["avg_ts"], "prefill": prompt["avg_ts"], "build": reply["build_number"]}
