"""Which RWKV a set of canonical tensors is, and whether they are all there in the right shapes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import F64
from rwkv_web.formats.tensor import Shape, Tensor

MAX_LAYERS = 1024
STATE = "att.time_state"  # optional: a tuned state merged into the model, [H, value, key]
SHIFT_STATES = ("att.ts_state", "ffn.ts_state")  # optional: the normed input before the first token
STATE_PARTS = (STATE, *SHIFT_STATES)

_IN_LAYER = re.compile(r"blocks\.(0|[1-9][0-9]{0,8})\.(.+)")


@dataclass(frozen=True)
class Spec:
    version: str  # "4", "5.0", "5.1", "5.2", "6", "7" or "7a"
    layers: int
    width: int
    ffn: int
    heads: int  # 0 in RWKV-4
    head_size: int
    vocab: int  # rows of the embedding
    outputs: int  # rows of the head, less any padding


def _vectors(prefix: str, names: str) -> dict[str, str]:
    return {prefix + name: "C" for name in names.split()}


# Shapes, with one symbol for each axis. C is the width, F the FFN's, H heads of N values, V and O
# the rows of the embedding and the head, and D... a low-rank width.
_OUTSIDE = {"emb.weight": "V C", "head.weight": "O C"} | _vectors(
    "", "blocks.0.ln0.weight blocks.0.ln0.bias ln_out.weight ln_out.bias"
)
_EVERY = (
    _vectors("", "ln1.weight ln1.bias ln2.weight ln2.bias")
    | {f"att.{name}.weight": "C C" for name in ("receptance", "key", "value", "output")}
    | {"ffn.key.weight": "F C", "ffn.value.weight": "C F"}
)
_GROUP_NORM = _vectors("att.ln_x.", "weight bias")
_MIXES = (
    _vectors("att.time_mix_", "k v r")
    | _vectors("ffn.time_mix_", "k r")
    | {"ffn.receptance.weight": "C C"}
)
_V5 = _EVERY | _MIXES | _GROUP_NORM | {"att.time_decay": "H", "att.time_faaaa": "H"}
_V5_GATED = _V5 | {"att.time_mix_g": "C", "att.gate.weight": "C C"}
_PER_CHANNEL = {"att.time_decay": "H N", "att.time_faaaa": "H N"}
_V6 = (
    _EVERY
    | _GROUP_NORM
    | _vectors("att.time_maa_", "x w k v r g")
    | _vectors("ffn.time_maa_", "k r")
    | {"att.time_maa_w1": "C 5Dm", "att.time_maa_w2": "5 Dm C"}
    | {"att.time_decay": "C", "att.time_decay_w1": "C Dd", "att.time_decay_w2": "Dd C"}
    | {"att.time_faaaa": "H N", "att.gate.weight": "C C", "ffn.receptance.weight": "C C"}
)
_V7 = (
    _EVERY
    | _GROUP_NORM
    | _vectors("att.", "x_r x_w x_k x_v x_a x_g w0 a0 v0 k_k k_a")
    | {f"att.{name}1": f"C D{name}" for name in "wavg"}
    | {f"att.{name}2": f"D{name} C" for name in "wavg"}
    | {"att.r_k": "H N", "ffn.x_k": "C"}
)
_DEEP_EMBED = {
    "ffn.s_emb.weight": "V DsDs",
    "ffn.s_emb_x.weight": "DsDs C",
    "ffn.s0": "F",
    "ffn.s1": "C Ds",
    "ffn.s2": "Ds F",
}
LAYER_SHAPES = {
    "4": _EVERY | _MIXES | _vectors("att.", "time_decay time_first"),
    "5.0": _V5,
    "5.1": _V5_GATED,
    "5.2": _V5_GATED | _PER_CHANNEL,
    "6": _V6,
    "7": _V7,
    "7a": _V7 | _DEEP_EMBED,
}
UNUSED = {f"blocks.0.att.v{index}" for index in "012"}  # RWKV-7's first layer has no value mix


def split_name(name: str) -> tuple[int, str] | None:
    """`blocks.3.att.w1` -> (3, "att.w1")."""
    match = _IN_LAYER.fullmatch(name)
    return (int(match[1]), match[2]) if match else None


def family_of(names: Iterable[str]) -> str:
    """One of 4, 5, 6, 7 and 7a. Any one mark will do, so that a lost tensor is reported."""
    parts = {split[1] for name in names if (split := split_name(name))}
    if parts & _DEEP_EMBED.keys():
        return "7a"
    if parts & {"att.r_k", "att.k_k", "att.x_r"}:
        return "7"
    if parts & {"att.time_maa_x", "att.time_mix_x", "att.time_decay_w1"}:
        return "6"
    return "5" if parts & {"att.ln_x.weight", "att.ln_x.bias", "att.gate.weight"} else "4"


def conform(
    tensors: Mapping[str, Tensor], file: str, label: Callable[[str], str] = str
) -> tuple[Spec, dict[str, Tensor], dict[str, Tensor]]:
    """The spec, the model's tensors in their canonical shapes, and the tensors left over.

    `label` gives the name by which messages call a tensor.
    """
    layers = 1 + max((split[0] for name in tensors if (split := split_name(name))), default=0)
    if layers > MAX_LAYERS:
        raise FileError(f"{file} has {layers:,} layers, over the limit of {MAX_LAYERS:,}.")
    version = family_of(tensors)
    if version == "5":
        version = _version_5(tensors)
    wanted = dict(_OUTSIDE)
    for layer in range(layers):
        wanted |= {f"blocks.{layer}.{part}": s for part, s in LAYER_SHAPES[version].items()}
    if version != "4" and any(name.endswith(STATE) for name in tensors):
        wanted |= {f"blocks.{layer}.{STATE}": "H N N" for layer in range(layers)}
    for part in SHIFT_STATES:
        if any(f"blocks.{layer}.{part}" in tensors for layer in range(layers)):
            wanted |= {f"blocks.{layer}.{part}": "C" for layer in range(layers)}
    axes = {name: symbols.split() for name, symbols in wanted.items() if name not in UNUSED}

    if missing := [name for name in axes if name not in tensors]:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise FileError(
            f"{file} is missing the tensor {label(missing[0])}{more}, which RWKV-{version} needs. "
            "It may be cut off, or be one shard of several: open the whole model."
        )
    sizes = _sizes(tensors, axes)
    model = {
        name: _fitted(tensors[name], tuple(sizes[symbol] for symbol in symbols), label(name), file)
        for name, symbols in axes.items()
    }
    if version != "4" and sizes["H"] * sizes["N"] != sizes["C"]:
        name = next(name for name, symbols in axes.items() if symbols[0] == "H")
        raise FileError(
            f"In {file}, the shape of {label(name)} gives {sizes['H']} heads, which do not "
            f"divide the width of {sizes['C']}. The file is damaged, or is another kind of model."
        )
    if sizes["O"] > sizes["V"]:
        raise FileError(
            f"In {file}, head.weight has {sizes['O']:,} rows but emb.weight only {sizes['V']:,}, "
            "a shape with which the model could not read its own output."
        )
    extras = {n: tensor for n, tensor in tensors.items() if n not in axes and n not in UNUSED}
    return Spec(version, layers, *(sizes[symbol] for symbol in "CFHNVO")), model, extras


def _version_5(tensors: Mapping[str, Tensor]) -> str:
    if not any(name.endswith(("att.gate.weight", "att.time_mix_g")) for name in tensors):
        return "5.0"
    widths = {tensor.size for name, tensor in tensors.items() if name.endswith("ln1.weight")}
    decays = {tensor.size for name, tensor in tensors.items() if name.endswith("att.time_decay")}
    return "5.2" if widths & decays else "5.1"


def _sizes(tensors: Mapping[str, Tensor], axes: Mapping[str, list[str]]) -> dict[str, int]:
    """Each size as most tensors have it, so that the odd one out is the one reported."""
    votes: dict[str, Counter[int]] = defaultdict(Counter)
    for name, symbols in axes.items():
        tensor = tensors[name]
        if len(symbols) == 1:
            votes[symbols[0]][tensor.size] += 1
        elif symbols == ["H", "N"]:  # one head may have lost its axis
            votes["H"][(_squeezed(tensor.shape)[:-1] or (1,))[0]] += 1
        elif tensor.ndim == len(symbols):
            for symbol, size in zip(symbols, tensor.shape, strict=True):
                votes[symbol][size] += 1
    sizes = defaultdict(lambda: 1, {s: max(c.most_common(1)[0][0], 1) for s, c in votes.items()})
    heads = sizes["H"] if "H" in votes else 0
    derived = {"H": heads, "N": sizes["C"] // heads if heads else 0, "5": 5}
    return sizes | derived | {"5Dm": 5 * sizes["Dm"], "DsDs": sizes["Ds"] ** 2}


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fitted(tensor: Tensor, shape: Shape, name: str, file: str) -> Tensor:
    if _squeezed(tensor.shape) != _squeezed(shape) or not tensor.size:
        raise FileError(
            f"In {file}, the tensor {name} has the shape {list(tensor.shape)}, where the rest of "
            f"the model calls for {list(shape)}. The file is damaged, or mixes two models."
        )
    if tensor.dtype.decoder is None:
        raise FileError(
            f"{file} stores the tensor {name} as {tensor.dtype.name}, a type that weights cannot "
            "have. Use an F32, F16, BF16 or GGUF copy of the model."
        )
    return (tensor.widened() if tensor.dtype == F64 else tensor).reshape(shape)
