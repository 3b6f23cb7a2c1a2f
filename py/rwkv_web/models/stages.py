"""The stages and activations that several versions share. Values are [tokens, width], in f32."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Activation, Fusion, PerChannel, mix, stage
from rwkv_web.models.launch import Kernel, Launch

GIVEN = 0xFFFF_FFFF  # in place of the id of a token that comes as an embedding


def exp(x: Floats) -> Floats:
    """e^x, saturating before f32 overflows, as it does in the kernels."""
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


def _table_width(operands: Mapping[str, Any]) -> int:
    return int(operands["table"].columns)


@stage("out", kernels=(Kernel(Launch.WORKGROUP_PER_TOKEN),), width=_table_width)
def embed(table: Any, tokens: NDArray[np.uint32], embeddings: Floats | None = None) -> Floats:
    """Each token's row of the table or, where the id is `GIVEN`, its row of `embeddings`."""
    has_id = tokens != GIVEN
    out: Floats = table.take(np.where(has_id, tokens, 0))
    if embeddings is None:
        return out
    return np.where(has_id[:, None], out, embeddings)


@stage("out", kernels=(), width=_table_width)
def lookup(table: Any, tokens: NDArray[np.uint32]) -> Floats:
    """Each token's row of a table that stays in its file. The runtime reads it, for the step."""
    out: Floats = table.take(tokens)
    return out


@stage("h", kernels=(Kernel(Launch.WORKGROUP_PER_TOKEN),))
def norm(
    x: Floats,
    weight: PerChannel,
    bias: PerChannel,
    only: list[int] | None = None,
    *,
    epsilon: float = 1e-5,
) -> Floats:
    """Layer norm, of every token or `only` of those listed."""
    if only is not None:
        x = x[only]
    return _normalised(x, epsilon) * weight + bias


@stage(
    "d",
    kernels=(Kernel(Launch.WORKGROUP_PER_TOKEN),),
    fusion=Fusion(
        before=norm,
        after=mix,
        links={"h": "h", "x": "d", "add": "h"},
        repeats=True,
        stores_intermediates=True,
    ),
    cheap=True,
)
def shift(last: Floats, h: Floats) -> Floats:
    """Token shift: the previous token's h, less this token's."""
    d = last - h
    last[:] = h
    return d


@stage("out", kernels=(Kernel(Launch.WORKGROUP_PER_HEAD),), per_head=True)
def readout(
    y: Floats,
    weight: PerChannel,
    bias: PerChannel,
    g: Floats | None = None,
    bonus: PerChannel | None = None,
    r: Any = None,
    k: Any = None,
    v: Any = None,
    *,
    epsilon: float = 64e-5,
) -> Floats:
    """Group norm and gate. RWKV-7 adds a bonus: this token's v, by how well its k matches its r."""
    out = _normalised(y, epsilon) * weight + bias
    if bonus is not None:
        out += (r * bonus) @ k.mT * v
    return out if g is None else out * g


def _normalised(x: Floats, epsilon: float) -> Floats:
    """x at zero mean and unit variance along its last axis."""
    centred = x - x.mean(-1, keepdims=True)
    unit: Floats = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return unit
