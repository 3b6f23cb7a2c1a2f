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

import rwkv_web
from bench.support.figures import spread
from bench.support.models import random_model
from rwkv_web.backends.webgpu import calibration
from rwkv_web.backends.webgpu.device import open_device


def run(rounds: int) -> None:
    device, path = asyncio.run(open_device()), random_model("7")
    note = " (software, not a GPU)" if device.software else ""
    print(f"RWKV-7 0.1B on {device.name}{note}")
    print("Seconds from the last weight to a working model.")
    kinds = ["card", "software"] if device.software else ["card"]
    for kind in kinds:
        taken = defaultdict(list)
        for side in ["chosen", "default"] * rounds:
            with tempfile.TemporaryDirectory() as cache:
                for load in ("first", "later"):
                    command = [sys.executable, "-m", __name__, path, kind, side]
                    said = subprocess.check_output(
                        command, env=os.environ | {"XDG_CACHE_HOME": cache, "RWKV_WEB_CACHE": cache}
                    )
                    taken[load, side].append(float(said))
        for load in ("first", "later"):
            chosen, default = taken[load, "chosen"], taken[load, "default"]
            added = statistics.median(chosen) - statistics.median(default)
            figures = f"chosen {spread(chosen)}, default {spread(default)}"
            print(f"{kind} shapes, {load} load: {figures}: {added:+.1f}", flush=True)


async def _seconds(path: str, kind: str, side: str) -> float:
    (await open_device()).software = kind == "software"
    if side == "default":
        calibration.MIN_BYTES = sys.maxsize
    starts: dict[str, float] = {}

    def note(stage: str, *_: int) -> None:
        starts.setdefault(stage, time.perf_counter())

    async with await rwkv_web.load(path, backend="webgpu", on_progress=note):
        return time.perf_counter() - starts["kernels"]


if __name__ == "__main__":
    print(asyncio.run(_seconds(*sys.argv[1:])))
