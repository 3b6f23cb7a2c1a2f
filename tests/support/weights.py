"""Seeded random RWKV models under BlinkDL's names and shapes, and writers for them."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rwkv_web.arrays import Floats

Weights = dict[str, Floats]

VERSIONS = ("4", "5.0", "5.1", "5.2", "6", "7", "7a")

# All different, so that code which takes one width for another fails.
# w, a, v and g belong to version 7; mix and decay to version 6.
DEFAULT_RANKS = {"w": 12, "a": 8, "v": 6, "g": 20, "mix": 8, "decay": 12}

DEEP_EMBED_RANK = 32  # the official package allows no other


def random_weights(
    version: str,
    *,
    layers: int = 2,
    width: int = 64,
    head_size: int = 16,
    ffn: int | None = None,
    vocab: int = 150,
    ranks: Mapping[str, int] | None = None,
    first_value_residual: bool = False,
    seed: int = 0,
) -> Weights:
    """A model in which every tensor moves the logits, and whose values bf16 and f16 hold exactly.

    `ffn` defaults to four times the width. `ranks` overrides entries of `DEFAULT_RANKS`.
    `first_value_residual` adds the unused `v0`, `v1` and `v2` that some version 7 files have in
    their first layer.
    """
    if version not in VERSIONS:
        raise ValueError(f"version must be one of {VERSIONS}, not {version!r}")
    if version != "4" and width % head_size:
        raise ValueError(f"a width of {width} does not divide into heads of {head_size}")
    if unknown := set(ranks or {}) - set(DEFAULT_RANKS):
        raise ValueError(f"ranks has the keys {list(DEFAULT_RANKS)}, not {sorted(unknown)}")
    ranks = {**DEFAULT_RANKS, **(ranks or {})}
    ffn = ffn or 4 * width
    draw = _Draw(seed, width)

    weights = {"emb.weight": draw.normal(1, vocab, width), **draw.norm("blocks.0.ln0")}
    for layer in range(layers):
        if version in ("7", "7a"):
            attention = _time_mix_7(draw, head_size, ranks, layer > 0 or first_value_residual)
        elif version == "6":
            attention = _time_mix_6(draw, head_size, ranks)
        elif version == "4":
            attention = _time_mix_4(draw)
        else:
            attention = _time_mix_5(draw, head_size, version)
        for name in ("receptance", "key", "value", "output"):
            attention[f"{name}.weight"] = draw.linear(width, width)

        block = f"blocks.{layer}"
        weights |= draw.norm(f"{block}.ln1") | draw.norm(f"{block}.ln2")
        weights |= {f"{block}.att.{name}": tensor for name, tensor in attention.items()}
        channel_mix = _channel_mix(draw, version, ffn, vocab)
        weights |= {f"{block}.ffn.{name}": tensor for name, tensor in channel_mix.items()}
    return weights | draw.norm("ln_out") | {"head.weight": draw.linear(vocab, width)}


class _Draw:
    """Random tensors that keep activations near unit size."""

    def __init__(self, seed: int, width: int) -> None:
        self.random = np.random.default_rng(seed)
        self.width = width

    def normal(self, deviation: float, *shape: int) -> Floats:
        return _exact_in_16_bits(self.random.standard_normal(shape, np.float32) * deviation)

    def uniform(self, low: float, high: float, *shape: int) -> Floats:
        return _exact_in_16_bits(self.random.uniform(low, high, shape).astype(np.float32))

    def channels(self, low: float, high: float) -> Floats:
        return self.uniform(low, high, 1, 1, self.width)

    def shifts(self, prefix: str, letters: str) -> Weights:
        return {prefix + letter: self.channels(0.05, 0.95) for letter in letters}

    def linear(self, outputs: int, inputs: int) -> Floats:
        return self.normal(inputs**-0.5, outputs, inputs)

    def factor(self, inputs: int, outputs: int) -> Floats:
        return self.normal(inputs**-0.5, inputs, outputs)

    def norm(self, name: str) -> Weights:
        return {
            f"{name}.weight": self.uniform(0.6, 1.4, self.width),
            f"{name}.bias": self.normal(0.1, self.width),
        }


def _exact_in_16_bits(values: Floats) -> Floats:
    """Keep bf16's eight significant bits, and nothing below f16's smallest normal number."""
    rounded = (_bfloat16_bits(values).astype(np.uint32) << 16).view(np.float32)
    rounded[np.abs(rounded) < 2.0**-14] = 0
    return rounded


def _bfloat16_bits(values: Floats) -> np.typing.NDArray[np.uint16]:
    """Round to the nearest bf16, ties to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def _time_mix_4(draw: _Draw) -> Weights:
    return {
        **draw.shifts("time_mix_", "kvr"),
        "time_decay": draw.uniform(-4, 1, draw.width),
        "time_first": draw.uniform(-1, 1, draw.width),
    }


def _time_mix_5(draw: _Draw, head_size: int, version: str) -> Weights:
    heads = draw.width // head_size
    shape = (heads, head_size) if version == "5.2" else (heads,)
    # The official package counts the heads of `time_decay` only once it has met `ln_x`.
    weights = draw.norm("ln_x") | draw.shifts("time_mix_", "kvr")
    weights["time_decay"] = draw.uniform(-4, 0, *shape)
    if version == "5.0":
        weights["time_first"] = draw.uniform(-1, 0.5, *shape)
    else:
        weights["time_faaaa"] = draw.uniform(0.2, 1, *shape)
        weights["time_mix_g"] = draw.channels(0.05, 0.95)
        weights["gate.weight"] = draw.linear(draw.width, draw.width)
    return weights


def _time_mix_6(draw: _Draw, head_size: int, ranks: Mapping[str, int]) -> Weights:
    width, mix, decay = draw.width, ranks["mix"], ranks["decay"]
    return {
        **draw.shifts("time_maa_", "xwkvrg"),
        "time_maa_w1": draw.factor(width, 5 * mix),
        "time_maa_w2": draw.normal(0.3 * mix**-0.5, 5, mix, width),
        "time_decay": draw.channels(-4, 0),
        "time_decay_w1": draw.factor(width, decay),
        "time_decay_w2": draw.factor(decay, width),
        "time_faaaa": draw.uniform(0.2, 1, width // head_size, head_size),
        "gate.weight": draw.linear(width, width),
        **draw.norm("ln_x"),
    }


def _time_mix_7(
    draw: _Draw, head_size: int, ranks: Mapping[str, int], value_residual: bool
) -> Weights:
    weights = {
        **draw.shifts("x_", "rwkvag"),
        "w0": draw.channels(-4, 1),
        "a0": draw.channels(-1, 1),
        "k_k": draw.channels(0.5, 1.2),
        "k_a": draw.channels(0.5, 1.2),
        "r_k": draw.normal(head_size**-0.5, draw.width // head_size, head_size),
        **draw.norm("ln_x"),
    }
    if value_residual:
        weights["v0"] = draw.channels(-1, 1)
    for letter in "wagv" if value_residual else "wag":
        weights[f"{letter}1"] = draw.factor(draw.width, ranks[letter])
        weights[f"{letter}2"] = draw.factor(ranks[letter], draw.width)
    return weights


def _channel_mix(draw: _Draw, version: str, ffn: int, vocab: int) -> Weights:
    width, rank = draw.width, DEEP_EMBED_RANK
    weights = {"key.weight": draw.linear(ffn, width), "value.weight": draw.linear(width, ffn)}
    if version in ("7", "7a"):
        weights |= draw.shifts("x_", "k")
    else:
        weights |= draw.shifts("time_maa_" if version == "6" else "time_mix_", "kr")
        weights["receptance.weight"] = draw.linear(width, width)
    if version == "7a":
        weights |= {
            "s0": draw.uniform(0.5, 1.5, 1, 1, ffn),
            "s1": draw.factor(width, rank),
            "s2": draw.factor(rank, ffn),
            "s_emb.weight": draw.normal(0.5 * rank**-0.5, vocab, rank * rank),
            "s_emb_x.weight": draw.normal(0.5 * (rank * width) ** -0.5, rank * rank, width),
        }
    return weights


def save_pth(weights: Mapping[str, Floats], path: Path | str, dtype: str = "bf16") -> Path:
    """Write a checkpoint with `torch.save`, as "bf16", "f16" or "f32"."""
    import torch

    stored = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[dtype]
    tensors = {
        name: torch.from_numpy(np.array(tensor, order="C")).to(stored)
        for name, tensor in weights.items()
    }
    torch.save(tensors, path)
    return Path(path)


def save_safetensors(
    weights: Mapping[str, Floats],
    path: Path | str,
    dtype: str = "bf16",
    metadata: Mapping[str, str] | None = None,
) -> Path:
    """Write a safetensors file, as "bf16", "f16" or "f32".

    The library's NumPy writer has no bf16, and its other writers need torch.
    """
    item_size = {"bf16": 2, "f16": 2, "f32": 4}[dtype]
    header: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    start = 0
    for name, tensor in weights.items():
        end = start + tensor.size * item_size
        header[name] = {"dtype": dtype.upper(), "shape": tensor.shape, "data_offsets": [start, end]}
        start = end
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)

    with Path(path).open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for tensor in weights.values():
            stored = _bfloat16_bits(tensor) if dtype == "bf16" else tensor.astype(f"<f{item_size}")
            file.write(stored.tobytes())
    return Path(path)
