"""How a step's work divides among more threads than this machine may have, by counting it.

The kernels count every loop's multiplications, and those of the thread that gets the most if all
run equally fast. Their ratio bounds the gain. It leaves out memory, and the cost of handing over.
"""

import asyncio
import os
from typing import Any
from unittest import mock

import numpy as np

import rwkv_web
from bench.support.gguf_files import gguf_file

THREADS = 4, 8, 16
WORK = {"decode": 1, "prefill": 64}  # tokens


def run(rounds: int, size: str | None = None) -> None:
    sizes = [size] if size else ["0.1B", "1.5B"]
    for each in sizes:
        for threads in THREADS:
            with mock.patch.dict(os.environ, RWKV_WEB_THREADS=str(threads)):
                print(f"RWKV-7 {each}, {asyncio.run(_gains(gguf_file(each)))}", flush=True)


async def _gains(model: os.PathLike[str]) -> str:
    async with await rwkv_web.load(model, backend="cpu") as engine:
        backend: Any = engine.loaded.runner.backend
        library = backend.weights.kernels.library
        gains = []
        for work, tokens in WORK.items():
            before = library.tally()
            await engine.logits([1] * tokens)
            total, busiest = np.subtract(library.tally(), before)
            gains.append(f"{work} {total / busiest:.2f}x")
        return f"{library.threads} threads: {', '.join(gains)}"
