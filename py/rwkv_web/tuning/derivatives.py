"""The derivative of each kind of stage, as the NumPy twin of its kernels.

`d_x` is the gradient of the loss by `x`. A derivative names the operands that it needs as its stage
does. The gradient of a memory is a memory too: it comes in for the state after the last token, and
is left for the state before the first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.machine import Derivative
from rwkv_web.models.graph import Activation, Kind, product, stage
from rwkv_web.models.rwkv5 import linear_attention
from rwkv_web.models.rwkv7 import decay, delta_rule, key_control
from rwkv_web.models.stages import exp, norm, readout, shift, sigmoid, silu, squared_relu, tanh

DERIVATIVES: dict[Kind, Derivative] = {}
SLOPES: dict[Activation, Activation] = {}


def derivative(of: Kind, *writes: str) -> Callable[[Callable[..., Any]], Derivative]:
    return lambda twin: DERIVATIVES.setdefault(of, Derivative(twin, writes, of.per_head))


def slope(of: Activation) -> Callable[[Callable[[Floats], Floats]], Activation]:
    return lambda twin: SLOPES.setdefault(of, Activation(twin))


@slope(sigmoid)
def sigmoid_slope(x: Floats) -> Floats:
    return sigmoid(x) * sigmoid(-x)


@slope(tanh)
def tanh_slope(x: Floats) -> Floats:
    return 4 * sigmoid_slope(2 * x)


@slope(silu)
def silu_slope(x: Floats) -> Floats:
    return sigmoid(x) + x * sigmoid_slope(x)


@slope(squared_relu)
def squared_relu_slope(x: Floats) -> Floats:
    return 2 * np.maximum(x, 0)


@slope(decay)
def decay_slope(x: Floats) -> Floats:
    return -0.606531 * sigmoid_slope(x) * decay(x)


@stage("out")
def pointwise(
    x: Floats, activation: Any = None, share: Any = None, gate: Any = None, add: Any = None
) -> Floats:
    """The end of a product, apart from it. It is also its own derivative, and that of a mix."""
    out = x if activation is None else activation(x)
    out = out * (1 if share is None else share) * (1 if gate is None else gate)
    return out if add is None else out + add


@stage("scores")
def cross_entropy(logits: Floats, targets: Floats) -> Floats:
    """For each row, −ln p(target) and the likeliest id. Ids are exact as floats."""
    top = logits.max(1)
    chosen = logits[np.arange(len(logits)), targets[: len(logits), 0].astype(int)]
    losses = top - chosen + np.log(exp(logits - top[:, None]).sum(1))
    return np.stack([losses, logits.argmax(1)], 1, dtype=np.float32)


@derivative(cross_entropy, "d_logits")
def cross_entropy_back(logits: Floats, targets: Floats, scores: Floats) -> Floats:
    """Of the sum of the losses."""
    at = np.arange(len(logits)), targets[: len(logits), 0].astype(int)
    d_logits = exp(logits - logits[at][:, None] - scores[:, :1])
    d_logits[at] -= 1
    return d_logits


@derivative(product, "d_x")
def product_back(
    matrix: Any, d_out: Floats, add: Any = None, x: Any = None, d_matrix: Any = None
) -> Floats:
    """`add` is what x's other readers gave. Only a matrix in training has a gradient, a sum."""
    if d_matrix is not None:
        d_matrix += d_out.T @ x
    d_x: Floats = matrix.multiply_back(d_out)
    return d_x if add is None else d_x + add


@derivative(norm, "d_x")
def norm_back(
    x: Floats, weight: Floats, d_h: Floats, places: Any = None, *, epsilon: float = 1e-5
) -> Floats:
    """Where only some tokens were taken, `places` has the row of `d_h` for each, or −1."""
    if places is not None:
        d_h = np.concatenate([d_h, np.zeros_like(x[:1])])[places[:, 0].astype(int)]
    return _normalised_back(x, d_h * weight, epsilon)[1]


@derivative(shift, "d_h")
def shift_back(d_d: Floats, d_last: Floats) -> Floats:
    d_h = np.concatenate([d_d[1:], d_last[None]]) - d_d
    d_last[:] = d_d[0]
    return d_h


@derivative(readout, "d_y", "d_g", "d_r", "d_k", "d_v")
def readout_back(
    y: Floats, weight: Floats, bias: Floats, d_out: Floats, g: Any = None, bonus: Any = None,
    r: Any = None, k: Any = None, v: Any = None, *, epsilon: float = 64e-5,
) -> tuple[Any, ...]:  # fmt: skip
    d = d_out if g is None else d_out * g
    unit, d_y = _normalised_back(y, d * weight, epsilon)
    ungated = unit * weight + bias
    if bonus is None:
        return d_y, None if g is None else d_out * ungated, None, None, None
    met, d_met = (r * bonus) @ k.mT, d @ v.mT
    return d_y, d_out * (ungated + met * v), d_met * bonus * k, d_met * bonus * r, met * d


@derivative(key_control, "d_k", "d_a", "d_v", "d_v_first", "d_nu")
def key_control_back(
    k: Floats, a: Floats, k_k: Floats, k_a: Floats, v: Floats, v_first: Floats,
    d_kappa: Floats, d_k_tilde: Floats, d_v_tilde: Floats, nu: Any = None,
) -> tuple[Any, ...]:  # fmt: skip
    length = np.maximum(np.sqrt((k * k_k) @ (k * k_k).mT), 1e-12)
    kappa = k * k_k / length
    d_k = (d_kappa - d_kappa @ kappa.mT * kappa) / length * k_k + d_k_tilde * (1 + (a - 1) * k_a)
    d_v_first = d_v_tilde * (0 if nu is None else nu)
    d_nu = None if nu is None else d_v_tilde * (v_first - v)
    return d_k, d_k_tilde * k * k_a, d_v_tilde - d_v_first, d_v_first, d_nu


@derivative(delta_rule, "d_r", "d_w", "d_k", "d_v", "d_kappa", "d_a")
def delta_rule_back(
    S: Floats, r: Floats, w: Floats, k: Floats, v: Floats, kappa: Floats, a: Floats,
    d_y: Floats, d_S: Floats,
) -> tuple[Any, ...]:  # fmt: skip
    """The gradient G of the state follows a delta rule too, from the last token to the first."""
    before, after = _replayed(delta_rule, S, r, w, k, v, kappa, a)
    G, b = np.empty_like(after), kappa * a
    for t in reversed(range(len(G))):
        G[t] = d_S + r[t].mT * d_y[t]
        d_S[:] = w[t].mT * G[t] - kappa[t].mT * (b[t] @ G[t])
    d_b, d_recalled = -kappa @ before @ G.mT, -b @ G
    d_w, d_kappa = (G * before).sum(-1), d_recalled @ before.mT + d_b * a
    return d_y @ after.mT, d_w, v @ G.mT, k @ G, d_kappa, d_b * kappa


@derivative(linear_attention, "d_r", "d_k", "d_v", "d_w")
def linear_attention_back(
    S: Floats, r: Floats, k: Floats, v: Floats, w: Floats, u: Floats, d_y: Floats, d_S: Floats
) -> tuple[Any, ...]:
    w, u = np.broadcast_to(w, r.shape), np.broadcast_to(u, r.shape)
    before, after = _replayed(linear_attention, S, r, k, v, w, u)
    G, kept, d_met = np.empty_like(after), exp(-exp(w)), d_y @ v.mT
    for t in reversed(range(len(G))):
        G[t] = d_S
        d_S[:] = kept[t].mT * G[t] + r[t].mT * d_y[t]
    d_w = -exp(w - exp(w)) * (G * before).sum(-1, keepdims=True).mT
    d_v = k @ G + (r * u) @ k.mT * d_y
    return d_y @ before.mT + d_met * u * k, v @ G.mT + d_met * u * r, d_v, d_w


def _replayed(recurrence: Kind, S: Floats, *inputs: Floats) -> tuple[Floats, Floats]:
    """The states before and after each token. Undoing a decay instead would magnify rounding."""
    states = [S]
    for token in zip(*inputs, strict=True):
        states.append(states[-1].copy())
        recurrence.twin(states[-1], *token)
    stacked = np.stack(states)
    return stacked[:-1], stacked[1:]


def _normalised_back(x: Floats, d_unit: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """x at zero mean and unit variance, and x's gradient from that one's."""
    deviation = np.sqrt(x.var(-1, keepdims=True) + epsilon)
    unit = (x - x.mean(-1, keepdims=True)) / deviation
    along = (d_unit * unit).mean(-1, keepdims=True)
    return unit, (d_unit - d_unit.mean(-1, keepdims=True) - along * unit) / deviation
