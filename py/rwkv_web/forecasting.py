"""How fast the catalogue's models would run here, before any is downloaded.

Two small models of the 0.1B's width, with few layers and random weights, are timed. Their
difference is what weights cost. The rest is what any token costs, such as the wait for a GPU.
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

# The timed models
WIDTH = 768
HEAD_SIZE = 64
RANK = 64
VOCAB = 256
FEW_LAYERS = 1
MORE_LAYERS = 5
LAYER_WEIGHTS = 12 * WIDTH**2 + 8 * WIDTH * RANK
PROBE_BITS = bits_of(Q8_0)

WORLD_VOCAB = 65536
TOKENS_PER_ROUND = 6
MIN_ROUNDS = 2
MAX_ROUNDS = 8
ENOUGH_SECONDS = 0.2
CLOCK_SECONDS = 1e-3  # a browser's clock may not have moved


@dataclass(frozen=True)
class Forecast:
    """The likely decode speed of each catalogue model on this device."""

    backend: str
    adapter: str
    tokens_per_s: dict[str, float]  # of a reply, by catalogue name


async def forecast(backend: str = "auto") -> Forecast:
    """Estimate each catalogue model's speed on this device. Nothing is fetched."""
    seconds = []
    for layers in (FEW_LAYERS, MORE_LAYERS):
        async with await load(_probe_model(layers), backend=backend, tokenizer="bytes") as engine:
            seconds.append(await _seconds_per_token(engine))
            info = engine.info
    speeds = {
        entry["name"]: 1 / extrapolate(entry, *seconds) for entry in read_catalogue()["models"]
    }
    return Forecast(info.backend, info.device, speeds)


def extrapolate(entry: dict[str, Any], few: float, more: float) -> float:
    """A catalogue model's seconds a token, from those of the models with few and more layers."""
    # On a fast GPU the difference can drown in the noise of the wait.
    per_layer = max(more - few, more / 50) / (MORE_LAYERS - FEW_LAYERS)
    fixed = max(few - FEW_LAYERS * per_layer, 0)
    weights = entry["parameters"] - WORLD_VOCAB * entry["width"]  # the embedding is not multiplied
    # Wider types cost their bytes. Narrower ones spend what they save on unpacking.
    cost = max(entry["projection_bits"] / PROBE_BITS, 1)
    return float(fixed + per_layer * cost * weights / LAYER_WEIGHTS)


async def _seconds_per_token(engine: Engine) -> float:
    """The decode time of the best round, since other work on the device only adds time."""
    rounds: list[float] = []
    while len(rounds) < MIN_ROUNDS or (len(rounds) < MAX_ROUNDS and sum(rounds) < ENOUGH_SECONDS):
        started = time.perf_counter()
        await engine.completions.create(
            prompt=[1 + len(rounds)],
            max_tokens=TOKENS_PER_ROUND,
            temperature=0,
            logit_bias={"0": -100},
        )
        rounds.append(time.perf_counter() - started)
    return max(min(rounds), CLOCK_SECONDS) / TOKENS_PER_ROUND


def _probe_model(layers: int) -> Checkpoint:
    """A random RWKV-7 in Q8_0, as the catalogue's first models are."""
    noise = Random(0).randbytes(4 * WIDTH * Q8_0.row_bytes(WIDTH))  # numpy.random is slow to import
    blocks = np.frombuffer(bytearray(noise), np.uint8).reshape(-1, Q8_0.block_bytes)
    blocks[:, :2] = np.array([2**-12], "<f2").view(np.uint8)  # each block's scale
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
    tensors = norms("blocks.0.ln0", "ln_out")
    tensors["emb.weight"] = matrix(VOCAB, WIDTH)
    tensors["head.weight"] = matrix(VOCAB, WIDTH)
    for index in range(layers):
        tensors.update({f"blocks.{index}.{name}": tensor for name, tensor in layer.items()})
    return checkpoint_of(tensors)
