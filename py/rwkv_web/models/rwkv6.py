"""RWKV-6: version 5 with a token shift and a decay that depend on the input."""

from collections.abc import Iterator
from dataclasses import replace

from rwkv_web.models.rwkv4 import gated_channel_mix
from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import Product, Project, Readout, Stage, Wkv6

MIXES = "wkvrg"  # the order of the five parts of time_maa_w1 and time_maa_w2


def time_mix(att: Scope) -> Iterator[Stage]:
    yield replace(att.shift({"x_x": att.vector("time_maa_x")}), keep=("h", "d"))
    # x_c = h + d ⊙ (maa_c + tanh(x_x · w1_c) · w2_c)
    downs = zip(MIXES, att.factors("time_maa_w1", 5), strict=True)
    yield Project(*(Product(f"t_{c}", down, "x_x", "tanh") for c, down in downs))
    yield Project(
        *(
            Product(f"x_{c}", up, f"t_{c}", bias=att.vector(f"time_maa_{c}"), gate="d", add="h")
            for c, up in zip(MIXES, att.factors("time_maa_w2", 5), strict=True)
        )
    )
    yield att.point("shift", *(f"x_{c}" for c in MIXES))
    yield Project(
        Product("r", att.linear("receptance"), "x_r"),
        Product("k", att.linear("key"), "x_k"),
        Product("v", att.linear("value"), "x_v"),
        Product("g", att.linear("gate"), "x_g", "silu"),
        Product("w_low", att.factor("time_decay_w1"), "x_w", "tanh"),
    )
    yield att.point("project", "r", "k", "v", "g")
    yield Project(Product("w", att.factor("time_decay_w2"), "w_low", bias=att.vector("time_decay")))
    yield att.point("decay", "r", "k", "v", "g", "w")
    yield Wkv6(att.heads(), w="w", u=att.vector("time_faaaa"))
    yield att.point("recurrence", "y")
    yield Readout(att.checkpoint.spec.head_size, att.affine("ln_x"))
    yield att.point("gate", y="mixed")
    yield Project(Product("x", att.linear("output"), "mixed", add="x"))


def channel_mix(ffn: Scope) -> Iterator[Stage]:
    return gated_channel_mix(ffn, {f"x_{c}": ffn.vector(f"time_maa_{c}") for c in "kr"})
