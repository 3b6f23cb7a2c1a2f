"""RWKV-4: attention as a decaying weighted mean, one channel at a time."""

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import PerChannel, Value, stage
from rwkv_web.models.launch import Kernel, Launch
from rwkv_web.models.mixer import Mixer
from rwkv_web.models.stages import exp, sigmoid, squared_relu


def time_mix(att: Mixer, x: Value) -> Value:
    x_r, x_k, x_v = token_shift(att, x, "rkv")

    r = sigmoid(x_r @ att.receptance)
    k = x_k @ att.key
    v = x_v @ att.value
    sums = att.state(3, x.width, start=(0, 0, -1e30))
    o: Value = wkv4(sums, r, k, v, att.time_decay.vector(_log_decay), att.time_first)

    att.point("shift", x_r=x_r, x_k=x_k, x_v=x_v)
    att.point("project", r=r, k=k, v=v)
    att.point("gate", y=o)
    return x + o @ att.output


def channel_mix(ffn: Mixer, x: Value) -> Value:
    return gated_channel_mix(ffn, x, *token_shift(ffn, x, "kr"))


def gated_channel_mix(ffn: Mixer, x: Value, x_k: Value, x_r: Value) -> Value:
    """The channel mix of versions 4 to 6."""
    k = squared_relu(x_k @ ffn.key)
    r = sigmoid(x_r @ ffn.receptance)

    ffn.point("shift", x_k=x_k, x_r=x_r)
    ffn.point("activation", k=k, r=r)
    return x + r * (k @ ffn.value)


def token_shift(mixer: Mixer, x: Value, letters: str) -> list[Value]:
    """For each letter, a mix of this token's input and the previous token's.

    Versions 4 and 5 store this token's share of it, and later ones the previous token's.
    """
    h, d = mixer.shifted(x)
    return [h + d * mixer[f"time_mix_{c}"].vector(_complement) for c in letters]


@stage("out", kernels=(Kernel(Launch.SCAN_PER_CHANNEL),))
def wkv4(sums: Floats, r: Floats, k: Floats, v: Floats, w: PerChannel, u: PerChannel) -> Floats:
    """r times the mean of all v, weighted by e^k and fading by e^w; the newest by e^(u + k)."""
    # Both sums are stored divided by e^exponent, so that neither overflows.
    numerator, denominator, exponent = sums
    largest = np.maximum(exponent, u + k)
    old, new = exp(exponent - largest), exp(u + k - largest)
    out: Floats = r * ((old * numerator + new * v) / (old * denominator + new))

    largest = np.maximum(exponent + w, k)
    old, new = exp(exponent + w - largest), exp(k - largest)
    sums[:] = old * numerator + new * v, old * denominator + new, largest
    return out


def _complement(share: Floats) -> Floats:
    return np.float32(1) - share


def _log_decay(time_decay: Floats) -> Floats:
    return -np.exp(np.minimum(time_decay, np.float32(60)))  # e^60 has long forgotten everything
