"""The stages that every RWKV version is written in.

A stage reads and writes named values, each [rows, width] with one row per token of a step. It
only describes its maths: a back end supplies the kernel, or the NumPy twin, that does it.
"""

from dataclasses import dataclass
from typing import Literal

from rwkv_web.models.parameters import Affine, Matrix, Memory, Vector

LAYER_NORM_EPSILON = 1e-5
GROUP_NORM_EPSILON = 64e-5

# "decay" is RWKV-7's exp(−e^(−1/2) σ(x)).
Activation = Literal["none", "sigmoid", "tanh", "silu", "squared_relu", "decay"]


@dataclass(frozen=True)
class Embed:
    """out = table[token]. A row that was given as an embedding keeps what was given."""

    out: str
    table: Matrix


@dataclass(frozen=True)
class Lookup:
    """out = table[token], for a table that stays in its file."""

    out: str
    table: Matrix


@dataclass(frozen=True)
class Norm:
    """out = LN(x). With `select`, only the rows whose output is wanted, moved to the front."""

    out: str
    x: str
    affine: Affine
    select: bool = False


@dataclass(frozen=True)
class Shift:
    """With h = LN(x) and d = (the previous token's h) − h, each mix is h + m ⊙ d."""

    affine: Affine
    memory: Memory  # [width]: the last h
    mixes: dict[str, Vector]
    keep: tuple[Literal["h", "d"], ...] = ()
    x: str = "x"


@dataclass(frozen=True)
class Product:
    """out = activation(matrix x + bias) ⊙ gate + add."""

    out: str
    matrix: Matrix
    x: str
    activation: Activation = "none"
    bias: Vector | None = None
    gate: str | None = None
    add: str | None = None


@dataclass(frozen=True, init=False)
class Project:
    """Products that run side by side. One earlier stage wrote all of their inputs."""

    products: tuple[Product, ...]

    def __init__(self, *products: Product | None) -> None:
        object.__setattr__(self, "products", tuple(filter(None, products)))


@dataclass(frozen=True)
class Bilinear:
    """out = x · M, where the value `matrix` holds each token's own M, [size, size]."""

    out: str
    x: str
    matrix: str
    size: int


@dataclass(frozen=True)
class Wkv4:
    """mixed = r ⊙ (the decaying mean of v, weighted by e^k; the newest by e^(u + k))."""

    memory: Memory  # [3, width]: numerator, denominator, and the exponent taken out of both
    w: Vector
    u: Vector


@dataclass(frozen=True)
class Wkv6:
    """Per head: y = r · (u ⊙ kᵀv + S), then S ← exp(−exp(w)) ⊙ S + kᵀv."""

    memory: Memory  # [heads, key, value]
    w: Vector | str
    u: Vector


@dataclass(frozen=True)
class KeyControl:
    """kappa = k ⊙ k_k at unit length per head, key = k ⊙ (1 + (a − 1) ⊙ k_a), and
    value = v + (v_first − v) ⊙ v_gate. The first layer's value is v_first itself.
    """

    head_size: int
    k_k: Vector
    k_a: Vector
    first: bool


@dataclass(frozen=True)
class Wkv7:
    """Per head: S ← w ⊙ S − (kappa ⊙ a)ᵀ (kappa · S) + keyᵀ value, then y = r · S."""

    memory: Memory  # [heads, key, value]


@dataclass(frozen=True)
class Readout:
    """mixed = (GN(y) + β value) ⊙ g, with β = Σ r ⊙ key ⊙ r_k over a head, or 0 without r_k."""

    head_size: int
    affine: Affine
    gated: bool = True
    r_k: Vector | None = None


@dataclass(frozen=True)
class Point:
    """A place where a hook may read or change `values`: {the hook's name for it: value}."""

    name: str
    layer: int | None
    values: dict[str, str]


Stage = (
    Embed | Lookup | Norm | Shift | Project | Bilinear
    | Wkv4 | Wkv6 | KeyControl | Wkv7 | Readout | Point
)  # fmt: skip


def written(stage: Stage) -> dict[str, int]:
    """The values that a stage writes, with their widths."""
    match stage:
        case Embed() | Lookup():
            return {stage.out: stage.table.columns}
        case Norm():
            return {stage.out: stage.affine.weight.size}
        case Shift():
            return dict.fromkeys([*stage.mixes, *stage.keep], stage.memory.size)
        case Project():
            return {product.out: product.matrix.rows for product in stage.products}
        case Bilinear():
            return {stage.out: stage.size}
        case Wkv4():
            return {"mixed": stage.u.size}
        case KeyControl():
            return dict.fromkeys(["kappa", "key", "value"], stage.k_k.size)
        case Wkv6() | Wkv7():
            heads, head_size, _ = stage.memory.shape
            return {"y": heads * head_size}
        case Readout():
            return {"mixed": stage.affine.weight.size}
        case Point():
            return {}
