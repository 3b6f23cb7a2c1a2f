"""RWKV-4: attention as a decaying weighted mean, one channel at a time."""

from collections.abc import Iterator

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.models.parameters import Memory, Vector
from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import Product, Project, Stage, Wkv4


def time_mix(att: Scope) -> Iterator[Stage]:
    yield att.shift(mixes(att, "rkv"))
    yield att.point("shift", "x_r", "x_k", "x_v")
    yield Project(
        Product("r", att.linear("receptance"), "x_r", "sigmoid"),
        Product("k", att.linear("key"), "x_k"),
        Product("v", att.linear("value"), "x_v"),
    )
    yield att.point("project", "r", "k", "v")
    sums = Memory(att.prefix + "wkv", (3, att.checkpoint.spec.width), start=(0, 0, -1e30))
    yield Wkv4(sums, w=att.vector("time_decay", _log_decay), u=att.vector("time_first"))
    yield att.point("gate", y="mixed")
    yield Project(Product("x", att.linear("output"), "mixed", add="x"))


def channel_mix(ffn: Scope) -> Iterator[Stage]:
    return gated_channel_mix(ffn, mixes(ffn, "kr"))


def gated_channel_mix(ffn: Scope, shifts: dict[str, Vector]) -> Iterator[Stage]:
    """The channel mix of versions 4 to 6."""
    yield ffn.shift(shifts)
    yield ffn.point("shift", "x_k", "x_r")
    yield Project(
        Product("ffn_k", ffn.linear("key"), "x_k", "squared_relu"),
        Product("ffn_r", ffn.linear("receptance"), "x_r", "sigmoid"),
    )
    yield ffn.point("activation", k="ffn_k", r="ffn_r")
    value = ffn.linear("value", sparse_input=True)
    yield Project(Product("x", value, "ffn_k", gate="ffn_r", add="x"))


def mixes(scope: Scope, letters: str) -> dict[str, Vector]:
    """Versions 4 and 5 store this token's share of a mix; a Shift takes the previous token's."""
    return {f"x_{c}": scope.vector(f"time_mix_{c}", _complement) for c in letters}


def _complement(share: Floats) -> Floats:
    return np.float32(1) - share


def _log_decay(time_decay: Floats) -> Floats:
    return -np.exp(np.minimum(time_decay, np.float32(60)))  # e^60 has long forgotten everything
