"""RWKV-5: a matrix of state per head, with a fixed decay. 5.0 has no gate."""

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Fusion, PerChannel, PerChannelOrToken, Value, stage
from rwkv_web.models.launch import Kernel, Launch
from rwkv_web.models.mixer import Mixer
from rwkv_web.models.rwkv4 import channel_mix, token_shift
from rwkv_web.models.stages import exp, readout, silu

__all__ = ["channel_mix", "time_mix"]


def time_mix(att: Mixer, x: Value) -> Value:
    if "gate.weight" in att:
        x_r, x_k, x_v, x_g = token_shift(att, x, "rkvg")
    else:
        x_r, x_k, x_v = token_shift(att, x, "rkv")
        x_g = None

    r = x_r @ att.receptance
    k = x_k @ att.key
    v = x_v @ att.value
    g = None if x_g is None else silu(x_g @ att.gate)
    y = linear_attention(att.state(), r, k, v, att.time_decay, att.time_faaaa)
    o: Value = readout(y, att.ln_x.weight, att.ln_x.bias, g)

    att.point("shift", x_r=x_r, x_k=x_k, x_v=x_v, x_g=x_g)
    att.point("project", r=r, k=k, v=v, g=g)
    att.point("recurrence", y=y)
    att.point("gate", y=o)
    return x + o @ att.output


@stage(
    "y",
    kernels=(Kernel(Launch.SCAN_PER_HEAD),),
    fusion=Fusion(after=readout, links={"y": "y"}),
    per_head=True,
)
def linear_attention(
    S: Floats, r: Floats, k: Floats, v: Floats, w: PerChannelOrToken, u: PerChannel
) -> Floats:
    """y = r (diag(u) kᵀv + S), then S ← diag(e^(−e^w)) S + kᵀv. Vectors are rows."""
    y = (r * u) @ k.mT * v + r @ S
    S *= exp(-exp(w)).mT
    S += k.mT * v
    return y
