"""RWKV-5: a matrix of state per head, with a fixed decay. 5.0 has no gate."""

from collections.abc import Iterator

from rwkv_web.models.rwkv4 import channel_mix, mixes
from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import Product, Project, Readout, Stage, Wkv6

__all__ = ["channel_mix", "time_mix"]


def time_mix(att: Scope) -> Iterator[Stage]:
    gated = att.has("gate.weight")
    letters = "rkvg" if gated else "rkv"
    shifts = mixes(att, letters)
    yield att.shift(shifts)
    yield att.point("shift", *shifts)
    yield Project(
        Product("r", att.linear("receptance"), "x_r"),
        Product("k", att.linear("key"), "x_k"),
        Product("v", att.linear("value"), "x_v"),
        Product("g", att.linear("gate"), "x_g", "silu") if gated else None,
    )
    yield att.point("project", *letters)
    yield Wkv6(att.heads(), w=att.vector("time_decay"), u=att.vector("time_faaaa"))
    yield att.point("recurrence", "y")
    yield Readout(att.checkpoint.spec.head_size, att.affine("ln_x"), gated)
    yield att.point("gate", y="mixed")
    yield Project(Product("x", att.linear("output"), "mixed", add="x"))
