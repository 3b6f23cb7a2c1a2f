"""LoRAs of rank 16 for single requests, beside the base alone: rates, memory and changing them.

The base is the 0.1B shape as a Q8_0 GGUF, and each LoRA adapts all six projections of every layer.
"""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

import rwkv_web
from bench.support.figures import beside, in_turn
from bench.support.gguf_files import gguf_file
from tests.support.adapters import keyed, random_pairs
from tests.support.weights import save_safetensors

RANK = 16
BATCH = 8
REPLY_TOKENS = {"cpu": 48, "webgpu": 12}  # a software adapter is slow


def run(rounds: int, size: str | None = None) -> None:
    model = gguf_file(size or "0.1B", "Q8_0")
    for backend in REPLY_TOKENS:
        measure(model, backend, rounds)


def measure(model: Path, backend: str, rounds: int) -> None:
    """Each side has an engine of its own, so that the base's has never held a LoRA."""
    with asyncio.Runner() as loop, tempfile.TemporaryDirectory() as folder:
        plain = loop.run(rwkv_web.load(model, backend=backend))
        adapted = loop.run(rwkv_web.load(model, backend=backend))
        files = [_lora_file(plain, Path(folder), seed) for seed in range(BATCH)]
        loras = [loop.run(adapted.load_lora(file, RANK)) for file in files]
        print(f"{model.name} on {plain.info.device}")

        def rates(count: int) -> dict[str, list[float]]:
            tokens = REPLY_TOKENS[backend]
            sides = {
                "LoRA": lambda: loop.run(_rate(adapted, loras[:count], tokens)),
                "base": lambda: loop.run(_rate(plain, [None] * count, tokens)),
            }
            return in_turn(sides, rounds)

        print(beside("  a reply, tokens a second", rates(1)), flush=True)

        def load() -> float:
            started = time.perf_counter()
            engine = loop.run(rwkv_web.load(model, backend=backend))
            seconds = time.perf_counter() - started
            loop.run(engine.dispose())
            return seconds

        in_rotation = cycle(loras)

        def change() -> float:
            return loop.run(_extra_seconds(adapted, next(in_rotation)))

        def change_from_base() -> float:
            spare = loop.run(adapted.load_lora(files[0], RANK))
            loop.run(adapted.logits([1], lora=spare))
            loop.run(adapted.unload_lora(spare))  # which leaves the back end with no room for one
            return change()

        def read() -> float:
            started = time.perf_counter()
            lora = loop.run(adapted.load_lora(files[0], RANK))
            seconds = time.perf_counter() - started
            loop.run(adapted.unload_lora(lora))
            return seconds

        sides = {
            "the first LoRA after none": change_from_base,
            "changing LoRA": change,
            "load_lora": read,
            "load": load,
        }
        seconds = in_turn(sides, rounds)
        loads = seconds.pop("load")
        for name, samples in seconds.items():
            print(beside("  seconds", {name: samples, "a load": loads}), flush=True)

        print(beside(f"  {BATCH} replies, tokens a second", rates(BATCH)), flush=True)
        base_bytes = plain.info.weight_bytes
        loop.run(plain.set_lora([{"source": files[0], "alpha": RANK}]))
        print(f"  weights after set_lora: {plain.info.weight_bytes / base_bytes:.2f}x")
        loop.run(plain.dispose())
        loop.run(adapted.dispose())


def _lora_file(engine: rwkv_web.Engine, folder: Path, seed: int) -> Path:
    tensors = engine.loaded.base.checkpoint.tensors
    shapes = {name: np.broadcast_to(np.float32(0), each.shape) for name, each in tensors.items()}
    pairs = keyed(random_pairs(shapes, rank=RANK, seed=seed))
    return save_safetensors(pairs, folder / f"lora-{seed}.safetensors")


async def _rate(
    engine: rwkv_web.Engine, loras: Sequence[rwkv_web.Lora | None], tokens: int
) -> float:
    """The tokens a second of one reply for each LoRA, all at once."""
    options = {"max_tokens": tokens, "temperature": 0, "logit_bias": {0: -100}}
    started = time.perf_counter()
    replies = await asyncio.gather(
        *(engine.completions.create(prompt=[11], lora=lora, **options) for lora in loras)
    )
    written = sum(reply.usage.completion_tokens for reply in replies)
    return written / (time.perf_counter() - started)


async def _extra_seconds(engine: rwkv_web.Engine, lora: rwkv_web.Lora) -> float:
    """How much longer a token takes the first time with this LoRA than the second."""
    started = time.perf_counter()
    await engine.logits([1], lora=lora)
    between = time.perf_counter()
    await engine.logits([1], lora=lora)
    return (between - started) - (time.perf_counter() - between)
