"""RWKV-7a (DeepEmbed): version 7, with a small matrix per token and layer that scales the FFN."""

from collections.abc import Iterator
from dataclasses import replace

from rwkv_web.models.rwkv7 import time_mix
from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import Bilinear, Lookup, Norm, Product, Project, Stage

__all__ = ["channel_mix", "time_mix"]


def channel_mix(ffn: Scope) -> Iterator[Stage]:
    if ffn.layer == 0:
        yield Norm("e", "embedding", replace(ffn, part="").affine("ln0"))
    down, up = ffn.factor("s1"), ffn.factor("s2")
    row = f"s_emb.{ffn.layer}"
    yield Lookup(row, ffn.linear("s_emb"))
    yield Project(Product("m", ffn.linear("s_emb_x"), "e", add=row))

    yield replace(ffn.shift({"x_k": ffn.vector("x_k")}), keep=("h",))
    yield ffn.point("shift", "x_k")
    yield Project(
        Product("ffn_k", ffn.linear("key"), "x_k", "squared_relu"),
        Product("s_low", down, "h"),
    )
    yield ffn.point("activation", k="ffn_k")
    yield Bilinear("s_mixed", "s_low", "m", down.rows)
    s0 = ffn.vector("s0", size=up.rows)
    yield Project(Product("scaled", up, "s_mixed", bias=s0, gate="ffn_k"))
    value = ffn.linear("value", sparse_input=True)
    yield Project(Product("x", value, "scaled", add="x"))
