"""RWKV-6: version 5 with a token shift and a decay that depend on the input."""

from rwkv_web.models.graph import Value
from rwkv_web.models.mixer import Mixer
from rwkv_web.models.rwkv4 import gated_channel_mix
from rwkv_web.models.rwkv5 import linear_attention
from rwkv_web.models.stages import readout, silu, tanh


def time_mix(att: Mixer, x: Value) -> Value:
    h, d = att.shifted(x)
    x_x = h + d * att.time_maa_x
    low_ranks = zip("wkvrg", att.time_maa_w1.factors(5), att.time_maa_w2.factors(5), strict=True)
    x_w, x_k, x_v, x_r, x_g = (
        h + d * (att[f"time_maa_{c}"] + tanh(x_x @ down) @ up) for c, down, up in low_ranks
    )

    r = x_r @ att.receptance
    k = x_k @ att.key
    v = x_v @ att.value
    g = silu(x_g @ att.gate)
    w = att.time_decay + tanh(x_w @ att.time_decay_w1) @ att.time_decay_w2
    y = linear_attention(att.state(), r, k, v, w, att.time_faaaa)
    o: Value = readout(y, att.ln_x.weight, att.ln_x.bias, g)

    att.point("shift", x_w=x_w, x_k=x_k, x_v=x_v, x_r=x_r, x_g=x_g)
    att.point("project", r=r, k=k, v=v, g=g)
    att.point("decay", r=r, k=k, v=v, g=g, w=w)
    att.point("recurrence", y=y)
    att.point("gate", y=o)
    return x + o @ att.output


def channel_mix(ffn: Mixer, x: Value) -> Value:
    h, d = ffn.shifted(x)
    return gated_channel_mix(ffn, x, h + d * ffn.time_maa_k, h + d * ffn.time_maa_r)
