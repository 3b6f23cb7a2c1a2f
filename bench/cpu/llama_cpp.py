"""The native cpu back end beside llama.cpp, on the same files and threads.

RWKV_WEB_LLAMA_BENCH names a `llama-bench` that was compiled for this machine. Some packaged builds
use no wide vector instruction, and would flatter us, so those are refused.
Our decode includes drawing each token, and llama-bench's does not. Peak memory needs Linux.
"""

import asyncio
import ctypes
import json
import os
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import rwkv_web
from bench.support.figures import beside, in_turn
from bench.support.gguf_files import TYPES, gguf_file

# Tokens read, and written.
WORK = {"0.1B": (128, 64), "0.4B": (128, 32), "1.5B": (64, 16), "2.9B": (64, 16)}
# `getrusage` would count the memory that the parent had when it started this process.
PEAK_MEMORY = """
import asyncio, re, sys, rwkv_web
async def main():
    async with await rwkv_web.load(sys.argv[1], backend="cpu") as engine:
        await engine.completions.create(prompt="A long prompt. " * 32, max_tokens=16)
asyncio.run(main())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run(rounds: int, size: str | None = None) -> None:
    if "RWKV_WEB_LLAMA_BENCH" not in os.environ:
        print("Skipped: set RWKV_WEB_LLAMA_BENCH to a llama-bench compiled for this machine.")
        return
    program = Path(os.environ["RWKV_WEB_LLAMA_BENCH"])
    instructions = _vector_instructions(program)
    if instructions is None:
        sys.exit(
            f"{program} has no ggml-cpu library with AVX2 or NEON beside it, so it is no fair "
            "peer. Compile llama.cpp here, with -DGGML_NATIVE=ON and shared libraries."
        )
    print(f"llama.cpp uses {instructions}.")
    sizes = [size] if size else ["0.1B", "1.5B"]
    for each in sizes:
        _compare(program, each, rounds)


def _vector_instructions(program: Path) -> str | None:
    """AVX2 or NEON, if a CPU library of this llama.cpp was compiled with either."""
    for folder in (program.parent, program.parent.parent / "lib"):
        for path in sorted(folder.glob("*ggml-cpu*")):
            library = ctypes.CDLL(str(path))
            if library.ggml_cpu_has_avx2():
                return "AVX2"
            if library.ggml_cpu_has_neon():
                return "NEON"
    return None


def _compare(program: Path, size: str, rounds: int) -> None:
    model = gguf_file(size)
    read, written = WORK[size]
    with asyncio.Runner() as loop:
        engine = loop.run(rwkv_web.load(model, backend="cpu"))
        threads = loop.run(engine.diagnostics())["threads"]

        def ours() -> dict[str, Any]:
            found = loop.run(engine.benchmark(read, written, 1))
            decode, prefill = found.decode_tokens_per_s, found.prefill_tokens_per_s
            return {"decode": decode.median, "prefill": prefill.median}

        theirs = partial(_llama_bench, program, model, threads, read, written)
        samples = in_turn({"rwkv-web": ours, "llama.cpp": theirs}, rounds)
        print(
            f"RWKV-7 {size} {TYPES[size]}: {engine.info.device} in wasmtime {version('wasmtime')},"
            f" beside llama.cpp {samples['llama.cpp'][0]['build']}"
        )
        loop.run(engine.dispose())
    for work in ("decode", "prefill"):
        rates = {name: [sample[work] for sample in taken] for name, taken in samples.items()}
        print(beside(f"  {work}, tokens a second", rates))
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, model]))
    print(f"  memory, MB: file {model.stat().st_size / 1e6:.0f}, our peak {peak / 1e6:.0f}")


def _llama_bench(
    program: Path, model: Path, threads: int, read: int, written: int
) -> dict[str, Any]:
    options = f"-t {threads} -p {read} -n {written} -r 1 -ngl 0 -o json".split()
    command = [str(program), "-m", str(model), *options]
    prompt, reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    build = f"b{reply['build_number']} ({reply['build_commit']})"
    return {"decode": reply["avg_ts"], "prefill": prompt["avg_ts"], "build": build}
