"""What choosing shapes adds to a first load and to a later one, natively.

Each load is a new process, and a first one has an empty cache folder, which Mesa's compiled shaders
use too. A software adapter also poses as a card, and so stands for a very slow one.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import rwkv_web
from bench.support.figures import spread
from bench.support.models import random_model
from rwkv_web.backends.webgpu import calibration
from rwkv_web.backends.webgpu.device import open_device

LOADS = ["first", "later"]  # with the same cache


def run(rounds: int) -> None:
    device = asyncio.run(open_device())
    path = random_model("7")
    note = " (software, not a GPU)" if device.software else ""
    print(f"RWKV-7 0.1B on {device.name}{note}")
    print("Seconds from the last weight to a working model.")
    _compare(path, "card", rounds)
    if device.software:
        _compare(path, "software", rounds)


def _compare(path: Path, adapter_kind: str, rounds: int) -> None:
    """Print the times of loads that choose their shapes, and of those that take the defaults."""
    seconds = defaultdict(list)
    for shapes in ["chosen", "default"] * rounds:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"XDG_CACHE_HOME": cache, "RWKV_WEB_CACHE": cache}
            command = [sys.executable, "-m", __name__, str(path), adapter_kind, shapes]
            for load in LOADS:
                printed = subprocess.check_output(command, env=environment)
                seconds[load, shapes].append(float(printed))
    for load in LOADS:
        chosen = seconds[load, "chosen"]
        default = seconds[load, "default"]
        added = statistics.median(chosen) - statistics.median(default)
        figures = f"chosen {spread(chosen)}, default {spread(default)}"
        print(f"{adapter_kind} shapes, {load} load: {figures}: {added:+.1f}", flush=True)


async def _time_one_load(path: str, adapter_kind: str, shapes: str) -> float:
    """What each new process does."""
    device = await open_device()
    device.software = adapter_kind == "software"
    if shapes == "default":
        calibration.MIN_BYTES = sys.maxsize  # no model is then worth a search
    stage_starts: dict[str, float] = {}

    def note_stage(stage: str, *_: int) -> None:
        stage_starts.setdefault(stage, time.perf_counter())

    async with await rwkv_web.load(path, backend="webgpu", on_progress=note_stage):
        return time.perf_counter() - stage_starts["kernels"]


if __name__ == "__main__":
    print(asyncio.run(_time_one_load(*sys.argv[1:])))
