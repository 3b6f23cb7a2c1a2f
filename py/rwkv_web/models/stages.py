"""The stages that several versions share. Values are [tokens, width], and all is f32."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Activation, stage

GIVEN = 0xFFFF_FFFF  # in place of the id of a token that comes as an embedding


def exp(x: Floats) -> Floats:
    return np.exp(np.clip(x, -80, 80))


@Activation
def sigmoid(x: Floats) -> Floats:
    return np.reciprocal(1 + exp(-x))


@Activation
def tanh(x: Floats) -> Floats:
    return np.tanh(x)


@Activation
def silu(x: Floats) -> Floats:
    return x * sigmoid(x)


@partial(Activation, sparse=True)
def squared_relu(x: Floats) -> Floats:
    return x * np.maximum(x, 0)


@stage("out")
def embed(table: Any, tokens: NDArray[np.uint32], embeddings: Floats | None = None) -> Floats:
    known = tokens != GIVEN
    out: Floats = table.take(tokens * known)
    return out if embeddings is None else np.where(known[:, None], out, embeddings)


@stage("out")
def lookup(table: Any, tokens: NDArray[np.uint32]) -> Floats:
    """From a table that stays in its file. The runtime does this, and gives the step the result."""
    out: Floats = table.take(tokens)
    return out


@stage("h")
def norm(
    x: Floats, weight: Floats, bias: Floats, only: list[int] | None = None, *, epsilon: float = 1e-5
) -> Floats:
    return _normalised(x if only is None else x[only], epsilon) * weight + bias


@stage("d", rides=True)
def shift(last: Floats, h: Floats) -> Floats:
    """What takes this token's h to the previous token's."""
    d = last - h
    last[:] = h
    return d


@stage("out", per_head=True)
def readout(
    y: Floats, weight: Floats, bias: Floats, g: Floats | None = None, bonus: Floats | None = None,
    r: Any = None, k: Any = None, v: Any = None, *, epsilon: float = 64e-5,
) -> Floats:  # fmt: skip
    """Group norm and gate. RWKV-7 adds a bonus, for how well this token's own k meets its r."""
    out = _normalised(y, epsilon) * weight + bias
    if bonus is not None:
        out += (r * bonus) @ k.mT * v
    return out if g is None else out * g


def _normalised(x: Floats, epsilon: float) -> Floats:
    centred = x - x.mean(-1, keepdims=True)
    unit: Floats = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return unit
