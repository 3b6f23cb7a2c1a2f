"""RWKV-7: the state follows a generalised delta rule, with a learning rate `a` per channel."""

from collections.abc import Iterator

from rwkv_web.models.scope import Scope
from rwkv_web.models.stages import KeyControl, Product, Project, Readout, Stage, Wkv7


def time_mix(att: Scope) -> Iterator[Stage]:
    head_size = att.checkpoint.spec.head_size
    first = att.layer == 0  # its v travels up through the layers as v_first
    v = "v_first" if first else "v"
    shifts = {f"x_{c}": att.vector(f"x_{c}") for c in "rwkvag"}
    yield att.shift(shifts)
    yield att.point("shift", *shifts)
    yield Project(
        Product("r", att.linear("receptance"), "x_r"),
        Product("k", att.linear("key"), "x_k"),
        Product(v, att.linear("value"), "x_v"),
        Product("w_low", att.factor("w1"), "x_w", "tanh"),
        Product("a_low", att.factor("a1"), "x_a"),
        Product("g_low", att.factor("g1"), "x_g", "sigmoid"),
        None if first else Product("v_low", att.factor("v1"), "x_v"),
    )
    yield att.point("project", "r", "k", v=v)
    yield Project(
        Product("w", att.factor("w2"), "w_low", "decay", att.vector("w0")),
        Product("a", att.factor("a2"), "a_low", "sigmoid", att.vector("a0")),
        Product("g", att.factor("g2"), "g_low"),
        None
        if first
        else Product("v_gate", att.factor("v2"), "v_low", "sigmoid", att.vector("v0")),
    )
    yield att.point("adapt", "r", "k", "w", "a", "g", v=v)
    yield KeyControl(head_size, att.vector("k_k"), att.vector("k_a"), first)
    yield att.point("control", "r", "w", "a", "g", "kappa", k="key", v="value")
    yield Wkv7(att.heads())
    yield att.point("recurrence", "y")
    yield Readout(head_size, att.affine("ln_x"), r_k=att.vector("r_k"))
    yield att.point("gate", y="mixed")
    yield Project(Product("x", att.linear("output"), "mixed", add="x"))


def channel_mix(ffn: Scope) -> Iterator[Stage]:
    yield ffn.shift({"x_k": ffn.vector("x_k")})
    yield ffn.point("shift", "x_k")
    yield Project(Product("ffn_k", ffn.linear("key"), "x_k", "squared_relu"))
    yield ffn.point("activation", k="ffn_k")
    value = ffn.linear("value", sparse_input=True)
    yield Project(Product("x", value, "ffn_k", add="x"))
