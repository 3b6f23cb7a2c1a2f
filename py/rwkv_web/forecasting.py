"""How fast the catalogue's models would run here, before any is downloaded.

Two slices of the smallest one's shape are timed, with random weights. Their difference is what
weights cost, and the rest is what any token costs, such as the wait for a GPU's answer.
"""

import time
from dataclasses import dataclass
from math import prod
from random import Random
from typing import Any

import numpy as np

from rwkv_web.checkpoint import Checkpoint, checkpoint_of
from rwkv_web.engine import Engine, load
from rwkv_web.formats.dtypes import Q8_0
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.weights import bits_of
from rwkv_web.sources import MemorySource
from rwkv_web.sources.catalogue import read_catalogue

WIDTH, HEAD_SIZE, RANK, VOCAB = 768, 64, 64, 256
FEW_LAYERS, MORE_LAYERS = 1, 5
LAYER_WEIGHTS = 12 * WIDTH**2 + 8 * WIDTH * RANK
SLICE_BITS = bits_of(Q8_0)
WORLD_VOCAB = 65536
TOKENS, ROUNDS, ENOUGH_SECONDS = 6, 8, 0.2
CLOCK_SECONDS = 1e-3  # a browser's clock may not have moved


@dataclass(frozen=True)
class Forecast:
    backend: str
    adapter: str
    tokens_per_s: dict[str, float]  # of a reply, by catalogue name


async def forecast(backend: str = "auto") -> Forecast:
    """Estimate each catalogue model's speed on this device. Nothing is fetched."""
    seconds = []
    for layers in (FEW_LAYERS, MORE_LAYERS):
        async with await load(_slice(layers), backend=backend, tokenizer="bytes") as engine:
            seconds.append(await _seconds_a_token(engine))
            info = engine.info
    speeds = {
        entry["name"]: 1 / extrapolate(entry, *seconds) for entry in read_catalogue()["models"]
    }
    return Forecast(info.backend, info.device, speeds)


def extrapolate(entry: dict[str, Any], few: float, more: float) -> float:
    """The seconds of a token, from those of the two slices."""
    # On a fast GPU the difference can drown in the noise of the wait.
    a_layer = max(more - few, more / 50) / (MORE_LAYERS - FEW_LAYERS)
    fixed = max(few - FEW_LAYERS * a_layer, 0)
    weights = entry["parameters"] - WORLD_VOCAB * entry["width"]  # the embedding is not multiplied
    # Wider types cost their bytes. Narrower ones spend what they save on unpacking.
    cost = max(entry["projection_bits"] / SLICE_BITS, 1)
    return float(fixed + a_layer * cost * weights / LAYER_WEIGHTS)


async def _seconds_a_token(engine: Engine) -> float:
    """The best round, since whatever else the device is doing only adds time."""
    rounds: list[float] = []
    while len(rounds) < 2 or (len(rounds) < ROUNDS and sum(rounds) < ENOUGH_SECONDS):
        started = time.perf_counter()
        await engine.completions.create(
            prompt=[1 + len(rounds)], max_tokens=TOKENS, temperature=0, logit_bias={"0": -100}
        )
        rounds.append(time.perf_counter() - started)
    return max(min(rounds), CLOCK_SECONDS) / TOKENS


def _slice(layers: int) -> Checkpoint:
    """An RWKV-7 in Q8_0, as the catalogue's first models are."""
    noise = Random(0).randbytes(4 * WIDTH * Q8_0.row_bytes(WIDTH))  # numpy.random is slow to import
    blocks = np.frombuffer(bytearray(noise), np.uint8).reshape(-1, Q8_0.block_bytes)
    blocks[:, :2] = np.array([2**-12], "<f2").view(np.uint8)
    quantised = MemorySource(blocks.reshape(-1).data)

    def matrix(*shape: int) -> Tensor:
        return Tensor.stored(quantised, 0, shape, Q8_0)

    def small(*shape: int) -> Tensor:
        return Tensor.of(np.sin(np.arange(prod(shape), dtype=np.float32)).reshape(shape) / 8)

    vector, down, up = small(WIDTH), small(WIDTH, RANK), small(RANK, WIDTH)

    def norms(*names: str) -> dict[str, Tensor]:
        return {f"{name}.{part}": vector for name in names for part in ("weight", "bias")}

    layer = {
        **norms("ln1", "ln2", "att.ln_x"),
        **{f"att.x_{name}": vector for name in "rwkvag"},
        **{f"att.{name}": vector for name in ("w0", "a0", "v0", "k_k", "k_a")},
        **{f"att.{name}1": down for name in "wavg"},
        **{f"att.{name}2": up for name in "wavg"},
        **{
            f"att.{n}.weight": matrix(WIDTH, WIDTH)
            for n in ("receptance", "key", "value", "output")
        },
        "att.r_k": small(WIDTH // HEAD_SIZE, HEAD_SIZE),
        "ffn.x_k": vector,
        "ffn.key.weight": matrix(4 * WIDTH, WIDTH),
        "ffn.value.weight": matrix(WIDTH, 4 * WIDTH),
    }
    return checkpoint_of(
        {
            **norms("blocks.0.ln0", "ln_out"),
            **dict.fromkeys(("emb.weight", "head.weight"), matrix(VOCAB, WIDTH)),
            **{
                f"blocks.{n}.{name}": tensor
                for n in range(layers)
                for name, tensor in layer.items()
            },
        }
    )
