"""RWKV-7a (DeepEmbed): version 7, with a small matrix per token and layer that scales the FFN."""

from collections.abc import Mapping
from typing import Any

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Input, Value, common_width, stage
from rwkv_web.models.mixer import Mixer, layer_norm
from rwkv_web.models.rwkv7 import time_mix
from rwkv_web.models.stages import lookup, squared_relu

__all__ = ["channel_mix", "time_mix"]


def channel_mix(ffn: Mixer, x: Value) -> Value:
    e = ffn.shared.setdefault("e", layer_norm(ffn.shared["embedding"], ffn.top["blocks.0.ln0"]))
    m = lookup(ffn.s_emb.matrix(), Input.TOKENS) + e @ ffn.s_emb_x

    h, d = ffn.shifted(x)
    x_k = h + d * ffn.x_k
    k = squared_relu(x_k @ ffn.key)
    s: Value = bilinear(h @ ffn.s1, m)

    ffn.point("shift", x_k=x_k)
    ffn.point("activation", k=k)
    return x + (k * (ffn.s0 + s @ ffn.s2)) @ ffn.value


def _bilinear_width(operands: Mapping[str, Any]) -> int:
    width: int = operands["x"].width
    common_width("bilinear", {"m": operands["m"]}, x_squared=width * width)
    return width


@stage("out", width=_bilinear_width)
def bilinear(x: Floats, m: Floats) -> Floats:
    """Each token's x times its own square matrix."""
    return (x[:, None] @ m.reshape(*x.shape, -1))[:, 0]
