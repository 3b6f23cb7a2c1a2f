"""RWKV-7: the state follows a generalised delta rule, with a learning rate `a` per channel.

Letters are those of the paper (Peng et al., "RWKV-7 'Goose'", 2025), and weights have their names
in the checkpoint. Vectors are rows, so `k.mT * v` is the outer product kᵀv.
"""

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Activation, Fusion, PerChannel, Value, stage
from rwkv_web.models.launch import Kernel, Launch
from rwkv_web.models.mixer import Mixer
from rwkv_web.models.stages import exp, readout, sigmoid, squared_relu, tanh

DECAY_SCALE = 0.606531  # e^(−1/2), rounded as the official implementation rounds it


def time_mix(att: Mixer, x: Value) -> Value:
    h, d = att.shifted(x)
    x_r, x_w, x_k, x_v, x_a, x_g = (h + d * att[f"x_{c}"] for c in "rwkvag")

    r = x_r @ att.receptance
    k = x_k @ att.key
    v = x_v @ att.value
    w = decay(att.w0 + tanh(x_w @ att.w1) @ att.w2)
    a = sigmoid(att.a0 + x_a @ att.a1 @ att.a2)  # the in-context learning rate
    g = sigmoid(x_g @ att.g1) @ att.g2
    v_first = att.shared.setdefault("v", v)  # later layers blend the first one's v in, by nu
    nu = sigmoid(att.v0 + x_v @ att.v1 @ att.v2) if att.layer else None

    kappa, k_tilde, v_tilde = key_control(k, a, att.k_k, att.k_a, v, v_first, nu)
    y = delta_rule(att.state(), r, w, k_tilde, v_tilde, kappa, a)
    o: Value = readout(y, att.ln_x.weight, att.ln_x.bias, g, att.r_k, r, k_tilde, v_tilde)

    att.point("shift", x_r=x_r, x_w=x_w, x_k=x_k, x_v=x_v, x_a=x_a, x_g=x_g)
    att.point("project", r=r, k=k, v=v)
    att.point("adapt", r=r, k=k, w=w, a=a, g=g, v=v)
    att.point("control", r=r, w=w, a=a, g=g, kappa=kappa, k=k_tilde, v=v_tilde)
    att.point("recurrence", y=y)
    att.point("gate", y=o)
    return x + o @ att.output


def channel_mix(ffn: Mixer, x: Value) -> Value:
    h, d = ffn.shifted(x)
    x_k = h + d * ffn.x_k
    k = squared_relu(x_k @ ffn.key)

    ffn.point("shift", x_k=x_k)
    ffn.point("activation", k=k)
    return x + k @ ffn.value


@Activation
def decay(x: Floats) -> Floats:
    """The share of the state that survives a token: between 0.545 and 1."""
    return exp(-DECAY_SCALE * sigmoid(x))


@stage("kappa", "k_tilde", "v_tilde", per_head=True)
def key_control(
    k: Floats,
    a: Floats,
    k_k: PerChannel,
    k_a: PerChannel,
    v: Floats,
    v_first: Floats,
    nu: Floats | None = None,
    *,
    min_length: float = 1e-12,
) -> tuple[Floats, Floats, Floats]:
    """The removal key, at unit length in each head, and the replacement key and value."""
    kappa = k * k_k
    kappa /= np.maximum(np.sqrt(kappa @ kappa.mT), min_length)
    k_tilde = k * (1 + (a - 1) * k_a)
    v_tilde = v.copy() if nu is None else v + (v_first - v) * nu
    return kappa, k_tilde, v_tilde


@stage(
    "y",
    kernels=(Kernel(Launch.SCAN_PER_HEAD),),
    fusion=Fusion(
        before=key_control,
        after=readout,
        links={"kappa": "kappa", "k": "k_tilde", "v": "v_tilde", "y": "y"},
    ),
    per_head=True,
)
def delta_rule(
    S: Floats, r: Floats, w: Floats, k: Floats, v: Floats, kappa: Floats, a: Floats
) -> Floats:
    """S ← (diag(w) − (kappa ⊙ a)ᵀ kappa) S + kᵀv. S is [key, value], the paper's wkv transposed."""
    recalled = kappa @ S
    S *= w.mT
    S -= (kappa * a).mT * recalled
    S += k.mT * v
    return r @ S
