"""The loss, and the derivative of each kind of stage, as reference implementations.

`d_x` is the gradient of the loss with respect to `x`. A derivative is a stage too. Its parameters
name what it needs: its stage's operands and outputs, and the gradients of those outputs. It takes
all the tokens at once, and returns None for the gradient of an operand that is absent.

The gradient of a memory is a memory too. It comes in as the gradient of the state after the last
token, and is left as that of the state before the first.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Activation, Kind, product, stage
from rwkv_web.models.launch import History, Kernel, Launch
from rwkv_web.models.rwkv5 import linear_attention
from rwkv_web.models.rwkv7 import DECAY_SCALE, decay, delta_rule, key_control
from rwkv_web.models.stages import exp, norm, readout, shift, sigmoid, silu, squared_relu, tanh

DERIVATIVES: dict[Kind, Kind] = {}
SLOPES: dict[Activation, Activation] = {}

Gradients = tuple[Floats | None, ...]


def derivative(of: Kind, *writes: str, **traits: Any) -> Callable[[Callable[..., Any]], Kind]:
    """Mark a function as the derivative of a kind of stage, whose constants it is given."""

    def register(reference: Callable[..., Any]) -> Kind:
        DERIVATIVES[of] = Kind(reference, writes, per_head=of.per_head, derivative_of=of, **traits)
        return DERIVATIVES[of]

    return register


def slope(of: Activation) -> Callable[[Callable[[Floats], Floats]], Activation]:
    """Mark a function as the derivative of an activation."""

    def register(reference: Callable[[Floats], Floats]) -> Activation:
        SLOPES[of] = Activation(reference)
        return SLOPES[of]

    return register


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
    return -DECAY_SCALE * sigmoid_slope(x) * decay(x)


@stage("scores", kernels=(Kernel(Launch.WORKGROUP_PER_TOKEN, "training/cross_entropy"),))
def cross_entropy(logits: Floats, targets: Floats) -> Floats:
    """For each row, −ln p(target) and the likeliest id. Ids are exact as floats."""
    largest = logits.max(1)
    log_sum = np.log(exp(logits - largest[:, None]).sum(1))
    losses = largest - logits[_target_indices(logits, targets)] + log_sum
    return np.stack([losses, logits.argmax(1)], 1, dtype=np.float32)


@derivative(cross_entropy, "d_logits")
def cross_entropy_back(logits: Floats, targets: Floats, scores: Floats) -> Floats:
    """The gradient of the sum of the losses: the probabilities, less one at each target."""
    indices = _target_indices(logits, targets)
    losses = scores[:, :1]
    d_logits = exp(logits - logits[indices][:, None] - losses)
    d_logits[indices] -= 1
    return d_logits


def _target_indices(logits: Floats, targets: Floats) -> tuple[Any, Any]:
    return np.arange(len(logits)), targets[: len(logits), 0].astype(int)


@derivative(product, "d_x", kernels=(Kernel(Launch.MATRIX_TRANSPOSED),))
def product_back(
    matrix: Any,
    d_out: Floats,
    add: Floats | None = None,
    x: Floats | None = None,
    d_matrix: Floats | None = None,
) -> Floats:
    """d_out W + add, where `add` is x's gradient from its other readers.

    A matrix in training also comes with `x`, and with `d_matrix`, to which its gradient is added.
    """
    if d_matrix is not None and x is not None:
        d_matrix += d_out.T @ x
    d_x: Floats = matrix.multiply_back(d_out)
    return d_x if add is None else d_x + add


@derivative(norm, "d_x", kernels=(Kernel(Launch.WORKGROUP_PER_TOKEN),))
def norm_back(
    x: Floats, weight: Floats, d_h: Floats, places: Floats | None = None, *, epsilon: float
) -> Floats:
    """The gradient of a layer norm's input.

    If the norm took only some tokens, `places` has each token's row of `d_h`, or −1.
    """
    if places is not None:
        ending_in_zeros = np.concatenate([d_h, np.zeros_like(x[:1])])
        d_h = ending_in_zeros[places[:, 0].astype(int)]
    _, d_x = _normalised_back(x, d_h * weight, epsilon)
    return d_x


@derivative(shift, "d_h", kernels=(Kernel(Launch.SCAN_PER_CHANNEL),))
def shift_back(d_d: Floats, d_last: Floats) -> Floats:
    d_h = np.concatenate([d_d[1:], d_last[None]]) - d_d
    d_last[:] = d_d[0]
    return d_h


@derivative(readout, "d_y", "d_g", "d_r", "d_k", "d_v", kernels=(Kernel(Launch.THREAD_PER_HEAD),))
def readout_back(
    y: Floats,
    weight: Floats,
    bias: Floats,
    d_out: Floats,
    g: Floats | None = None,
    bonus: Floats | None = None,
    r: Any = None,
    k: Any = None,
    v: Any = None,
    *,
    epsilon: float,
) -> Gradients:
    d_ungated = d_out if g is None else d_out * g
    unit, d_y = _normalised_back(y, d_ungated * weight, epsilon)
    ungated = unit * weight + bias
    d_r = d_k = d_v = None
    if bonus is not None:
        match = (r * bonus) @ k.mT  # of this token's k with its r
        d_match = d_ungated @ v.mT
        ungated = ungated + match * v
        d_r = d_match * bonus * k
        d_k = d_match * bonus * r
        d_v = match * d_ungated
    d_g = None if g is None else d_out * ungated
    return d_y, d_g, d_r, d_k, d_v


@derivative(
    key_control,
    *("d_k", "d_a", "d_v", "d_v_first", "d_nu"),
    # Two kernels, because one dispatch may bind only eight buffers.
    kernels=(
        Kernel(Launch.THREAD_PER_HEAD, "training/key_back"),
        Kernel(Launch.THREAD_PER_CHANNEL, "training/value_back"),
    ),
)
def key_control_back(
    k: Floats,
    a: Floats,
    k_k: Floats,
    k_a: Floats,
    v: Floats,
    v_first: Floats,
    d_kappa: Floats,
    d_k_tilde: Floats,
    d_v_tilde: Floats,
    nu: Floats | None = None,
    *,
    min_length: float,
) -> Gradients:
    unscaled = k * k_k
    length = np.maximum(np.sqrt(unscaled @ unscaled.mT), min_length)
    kappa = unscaled / length
    d_unscaled = (d_kappa - d_kappa @ kappa.mT * kappa) / length
    d_k = d_unscaled * k_k + d_k_tilde * (1 + (a - 1) * k_a)
    d_a = d_k_tilde * k * k_a
    if nu is None:
        return d_k, d_a, d_v_tilde, np.zeros_like(v), None
    d_v_first = d_v_tilde * nu
    return d_k, d_a, d_v_tilde - d_v_first, d_v_first, d_v_tilde * (v_first - v)


# On a GPU both recurrences take two kernels. The first scans the tokens, and leaves each one's
# state and its gradient in the history. The second sums over those, for all tokens at once.
_RECURRENCE_TRAITS = {
    "kernels": (
        Kernel(Launch.SCAN_PER_STATE_COLUMN, "training/recurrence_scan"),
        Kernel(Launch.THREAD_PER_CHANNEL, "training/recurrence_sums", state_cost=32),
    ),
    "history": History(states=("state", "gradient"), rows=("d_v", "recalled", "d_recalled")),
}


@derivative(delta_rule, "d_r", "d_w", "d_k", "d_v", "d_kappa", "d_a", **_RECURRENCE_TRAITS)
def delta_rule_back(
    S: Floats,
    r: Floats,
    w: Floats,
    k: Floats,
    v: Floats,
    kappa: Floats,
    a: Floats,
    d_y: Floats,
    d_S: Floats,
) -> Gradients:
    """G, the gradient of the state after each token, follows a delta rule too, but backwards."""
    before, after = _replay_states(delta_rule, S, r, w, k, v, kappa, a)
    b = kappa * a
    G = np.empty_like(after)
    for t in reversed(range(len(G))):
        G[t] = d_S + r[t].mT * d_y[t]
        d_S[:] = w[t].mT * G[t] - kappa[t].mT * (b[t] @ G[t])
    d_b = -kappa @ before @ G.mT
    d_recalled = -b @ G

    d_r = d_y @ after.mT
    d_w = (G * before).sum(-1)
    d_k = v @ G.mT
    d_v = k @ G
    d_kappa = cast(Floats, d_recalled @ before.mT + d_b * a)  # NumPy's stubs take it for f64
    d_a = d_b * kappa
    return d_r, d_w, d_k, d_v, d_kappa, d_a


@derivative(linear_attention, "d_r", "d_k", "d_v", "d_w", **_RECURRENCE_TRAITS)
def linear_attention_back(
    S: Floats, r: Floats, k: Floats, v: Floats, w: Floats, u: Floats, d_y: Floats, d_S: Floats
) -> Gradients:
    """G is the gradient of the state after each token."""
    w = np.broadcast_to(w, r.shape)
    u = np.broadcast_to(u, r.shape)
    before, after = _replay_states(linear_attention, S, r, k, v, w, u)
    decays = exp(-exp(w))
    G = np.empty_like(after)
    for t in reversed(range(len(G))):
        G[t] = d_S
        d_S[:] = decays[t].mT * G[t] + r[t].mT * d_y[t]
    d_match = d_y @ v.mT  # of (r ⊙ u) · k, the weight of a token's own v

    d_r = d_y @ before.mT + d_match * u * k
    d_k = v @ G.mT + d_match * u * r
    d_v = k @ G + (r * u) @ k.mT * d_y
    d_w = -exp(w - exp(w)) * (G * before).sum(-1, keepdims=True).mT
    return d_r, d_k, d_v, d_w


def _replay_states(recurrence: Kind, S: Floats, *inputs: Floats) -> tuple[Floats, Floats]:
    """The states before and after each token. Undoing a decay instead would magnify rounding."""
    states = [S]
    for token in zip(*inputs, strict=True):
        states.append(states[-1].copy())
        recurrence.reference(states[-1], *token)
    stacked = np.stack(states)
    return stacked[:-1], stacked[1:]


def _normalised_back(x: Floats, d_unit: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """`unit`, which is x at zero mean and unit variance, and x's gradient from that of `unit`."""
    deviation = np.sqrt(x.var(-1, keepdims=True) + epsilon)
    unit = (x - x.mean(-1, keepdims=True)) / deviation
    along_unit = (d_unit * unit).mean(-1, keepdims=True)
    return unit, (d_unit - d_unit.mean(-1, keepdims=True) - along_unit * unit) / deviation
