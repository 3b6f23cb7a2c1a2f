"""The converter's time and peak memory, beside a plain torch load and save of the same file.

Each side is a process of its own, timed from start to exit. The converter's time includes syncing
the file to disk and reading it back, and torch's includes neither. Peak memory needs Linux.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.support.figures import in_turn, spread
from bench.support.models import CACHE, random_model

CONVERT = "import asyncio, rwkv_web; asyncio.run(rwkv_web.convert(source, output, {}))"
SIDES = {
    "torch.load and torch.save": (
        "import torch; torch.save(torch.load(source, weights_only=True), output)"
    ),
    "--to pth": CONVERT.format("to='pth'"),
    "--to st": CONVERT.format("to='st'"),
    "--to gguf --type q8_0": CONVERT.format("to='gguf', dtype='q8_0'"),
}
# `getrusage` would count the memory that the parent had when it started this process.
PROGRAM = """
import re, sys
source, output = sys.argv[1:]
{}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measure(code: str, source: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        command = [sys.executable, "-c", PROGRAM.format(code), str(source), f"{folder}/out"]
        start = time.perf_counter()
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return time.perf_counter() - start, int(printed) / 1024


def run(rounds: int) -> None:
    source = random_model("7", "1.5B")
    print(f"RWKV-7 1.5B in bf16, {source.stat().st_size / 1e9:.2f} GB", flush=True)
    sides = {name: partial(measure, code, source) for name, code in SIDES.items()}
    for name, samples in in_turn(sides, rounds).items():
        seconds, memory = zip(*samples, strict=True)
        print(f"{name}: {spread(seconds)} s, peak {max(memory):.0f} MiB")
