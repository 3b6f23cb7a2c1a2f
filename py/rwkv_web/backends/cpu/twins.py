"""Every stage in plain NumPy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import GIVEN, Step
from rwkv_web.backends.cpu.matrices import Multiplier
from rwkv_web.models import stages
from rwkv_web.models.parameters import Affine, Matrix, Memory, Vector


@dataclass
class Frame:
    """One step in progress."""

    step: Step
    values: dict[str, Floats]  # each [rows, width]
    vectors: Mapping[Vector, Floats]
    matrices: Mapping[Matrix, Multiplier]
    state: Mapping[str, Floats]  # each [slots, *memory.shape]

    def rows(self, memory: Memory) -> Iterator[tuple[int, Floats]]:
        """Each row in order, with its sequence's piece of state to change in place."""
        for slot, first, count in self.step.runs:
            for row in range(first, first + count):
                yield row, self.state[memory.name][slot]

    def heads(self, size: int, *names: str) -> list[Floats]:
        """Values as [rows, heads, size]."""
        return [self.values[name].reshape(len(self.values[name]), -1, size) for name in names]

    def normalised(self, x: Floats, affine: Affine, epsilon: float) -> Floats:
        """Normalise along the last axis; the result is [rows, width]."""
        centred = x - x.mean(-1, keepdims=True)
        unit = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + np.float32(epsilon))
        out: Floats = unit.reshape(len(x), -1) * self.vectors[affine.weight]
        return out + self.vectors[affine.bias]


def exp(x: Floats) -> Floats:
    return np.exp(np.clip(x, -80, 80))


def sigmoid(x: Floats) -> Floats:
    return np.reciprocal(1 + exp(-x))


ACTIVATIONS: dict[stages.Activation, Callable[[Floats], Floats]] = {
    "none": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "silu": lambda x: x * sigmoid(x),
    "squared_relu": lambda x: x * np.maximum(x, 0),
    "decay": lambda x: np.exp(np.float32(-0.606531) * sigmoid(x)),
}


def embed(stage: stages.Embed, frame: Frame) -> None:
    tokens = frame.step.tokens
    out = frame.values.setdefault(
        stage.out, np.empty((len(tokens), stage.table.columns), np.float32)
    )
    out[tokens != GIVEN] = frame.matrices[stage.table].take(tokens[tokens != GIVEN])


def norm(stage: stages.Norm, frame: Frame) -> None:
    x = frame.values[stage.x]
    x = x[frame.step.outputs] if stage.select else x
    frame.values[stage.out] = frame.normalised(x, stage.affine, stages.LAYER_NORM_EPSILON)


def shift(stage: stages.Shift, frame: Frame) -> None:
    h = frame.normalised(frame.values[stage.x], stage.affine, stages.LAYER_NORM_EPSILON)
    d = np.empty_like(h)
    for row, last in frame.rows(stage.memory):
        d[row] = last - h[row]
        last[:] = h[row]
    for name, share in stage.mixes.items():
        frame.values[name] = h + frame.vectors[share] * d
    for name in stage.keep:
        frame.values[name] = h if name == "h" else d


def project(stage: stages.Project, frame: Frame) -> None:
    for product in stage.products:
        out = frame.matrices[product.matrix].multiply(frame.values[product.x])
        if product.bias:
            out += frame.vectors[product.bias]
        out = ACTIVATIONS[product.activation](out)
        if product.gate:
            out *= frame.values[product.gate]
        if product.add:
            out += frame.values[product.add]
        frame.values[product.out] = out


def bilinear(stage: stages.Bilinear, frame: Frame) -> None:
    (matrices,) = frame.heads(stage.size, stage.matrix)
    frame.values[stage.out] = (frame.values[stage.x][:, None] @ matrices)[:, 0]


def wkv4(stage: stages.Wkv4, frame: Frame) -> None:
    r, k, v = (frame.values[name] for name in "rkv")
    w, u = frame.vectors[stage.w], frame.vectors[stage.u]
    y = np.empty_like(v)
    for row, state in frame.rows(stage.memory):
        a, b, o = state
        top = np.maximum(o, u + k[row])
        old, new = exp(o - top), exp(u + k[row] - top)
        y[row] = (old * a + new * v[row]) / (old * b + new)
        top = np.maximum(o + w, k[row])
        old, new = exp(o + w - top), exp(k[row] - top)
        state[:] = old * a + new * v[row], old * b + new, top
    frame.values["mixed"] = r * y


def wkv6(stage: stages.Wkv6, frame: Frame) -> None:
    r, k, v = frame.heads(stage.memory.shape[1], "r", "k", "v")
    raw = frame.values[stage.w] if isinstance(stage.w, str) else frame.vectors[stage.w]
    w = np.broadcast_to(exp(-exp(raw)).reshape(-1, *r.shape[1:]), r.shape)
    y = (r * k * frame.vectors[stage.u].reshape(r.shape[1:])).sum(-1, keepdims=True) * v
    for row, s in frame.rows(stage.memory):  # s: [heads, key, value]
        y[row] += (r[row, :, None] @ s)[:, 0]
        s *= w[row, :, :, None]
        s += k[row, :, :, None] * v[row, :, None]
    frame.values["y"] = y.reshape(len(y), -1)


def key_control(stage: stages.KeyControl, frame: Frame) -> None:
    values = frame.values
    k, a, v_first = values["k"], values["a"], values["v_first"]
    kappa = (k * frame.vectors[stage.k_k]).reshape(len(k), -1, stage.head_size)
    kappa /= np.maximum(np.sqrt((kappa * kappa).sum(-1, keepdims=True)), 1e-12)
    values["kappa"] = kappa.reshape(k.shape)
    values["key"] = k * (1 + (a - 1) * frame.vectors[stage.k_a])
    if stage.first:
        values["value"] = v_first.copy()
    else:
        values["value"] = values["v"] + (v_first - values["v"]) * values["v_gate"]


def wkv7(stage: stages.Wkv7, frame: Frame) -> None:
    names = "r", "w", "a", "kappa", "key", "value"
    r, w, a, kappa, key, value = frame.heads(stage.memory.shape[1], *names)
    rate = kappa * a
    y = np.empty_like(r)
    for row, s in frame.rows(stage.memory):  # s: [heads, key, value]
        recalled = kappa[row, :, None] @ s
        s *= w[row, :, :, None]
        s -= rate[row, :, :, None] * recalled
        s += key[row, :, :, None] * value[row, :, None]
        y[row] = (r[row, :, None] @ s)[:, 0]
    frame.values["y"] = y.reshape(len(y), -1)


def readout(stage: stages.Readout, frame: Frame) -> None:
    (y,) = frame.heads(stage.head_size, "y")
    out = frame.normalised(y, stage.affine, stages.GROUP_NORM_EPSILON)
    if stage.r_k:
        r, key, value = frame.heads(stage.head_size, "r", "key", "value")
        bonus = (r * key * frame.vectors[stage.r_k].reshape(y.shape[1:])).sum(-1, keepdims=True)
        out += (bonus * value).reshape(out.shape)
    frame.values["mixed"] = out * frame.values["g"] if stage.gated else out


# A Lookup's value comes from the host, and a Point only marks a place: neither has a twin.
TWINS: dict[type, Callable[[Any, Frame], None]] = {
    stages.Embed: embed,
    stages.Norm: norm,
    stages.Shift: shift,
    stages.Project: project,
    stages.Bilinear: bilinear,
    stages.Wkv4: wkv4,
    stages.Wkv6: wkv6,
    stages.KeyControl: key_control,
    stages.Wkv7: wkv7,
    stages.Readout: readout,
}
