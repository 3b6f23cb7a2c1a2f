"""Which RWKV a set of canonical tensors is, and whether they are all there in the right shapes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import F64
from rwkv_web.formats.tensor import Shape, Tensor, squeezed
from rwkv_web.notices import some_of

MAX_LAYERS = 1024
SHARD_ADVICE = "If it is one shard of several, open them all together."
STATE = "att.time_state"  # optional: a tuned state merged into the model, [H, value, key]
SHIFT_STATES = ("att.ts_state", "ffn.ts_state")  # optional: the normed input before the first token
STATE_PARTS = (STATE, *SHIFT_STATES)

_IN_LAYER = re.compile(r"blocks\.(0|[1-9][0-9]{0,8})\.(.+)")


@dataclass(frozen=True)
class Spec:
    """A model's version and sizes."""

    version: str  # "4", "5.0", "5.1", "5.2", "6", "7" or "7a"
    layers: int
    width: int
    ffn: int
    heads: int  # 0 in RWKV-4
    head_size: int
    vocab: int  # rows of the embedding
    outputs: int  # rows of the head, less any padding


class LayerName(NamedTuple):
    """The two halves of a name such as `blocks.3.att.w1`."""

    layer: int
    part: str


def _vectors(prefix: str, names: str) -> dict[str, str]:
    """Shapes for vectors of the model's width. `names` are separated by spaces."""
    return {prefix + name: "C" for name in names.split()}


# Shapes, with one symbol for each axis. C is the width, F the FFN's, H heads of N values, V and O
# the rows of the embedding and the head, and D... a low-rank width.
_OUTSIDE_LAYERS = {"emb.weight": "V C", "head.weight": "O C"} | _vectors(
    "", "blocks.0.ln0.weight blocks.0.ln0.bias ln_out.weight ln_out.bias"
)
_EVERY_VERSION = (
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
_V5 = _EVERY_VERSION | _MIXES | _GROUP_NORM | {"att.time_decay": "H", "att.time_faaaa": "H"}
_V5_GATED = _V5 | {"att.time_mix_g": "C", "att.gate.weight": "C C"}
_PER_CHANNEL = {"att.time_decay": "H N", "att.time_faaaa": "H N"}
_V6 = (
    _EVERY_VERSION
    | _GROUP_NORM
    | _vectors("att.time_maa_", "x w k v r g")
    | _vectors("ffn.time_maa_", "k r")
    | {"att.time_maa_w1": "C 5Dm", "att.time_maa_w2": "5 Dm C"}
    | {"att.time_decay": "C", "att.time_decay_w1": "C Dd", "att.time_decay_w2": "Dd C"}
    | {"att.time_faaaa": "H N", "att.gate.weight": "C C", "ffn.receptance.weight": "C C"}
)
_V7 = (
    _EVERY_VERSION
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
    "4": _EVERY_VERSION | _MIXES | _vectors("att.", "time_decay time_first"),
    "5.0": _V5,
    "5.1": _V5_GATED,
    "5.2": _V5_GATED | _PER_CHANNEL,
    "6": _V6,
    "7": _V7,
    "7a": _V7 | _DEEP_EMBED,
}
V7_FACTORS = ("w1", "w2", "a1", "a2", "v1", "v2", "g1", "g2")  # its low-rank matrices, in `att`
UNUSED = {f"blocks.0.att.v{index}" for index in "012"}  # RWKV-7's first layer has no value mix


def split_name(name: str) -> LayerName | None:
    """`blocks.3.att.w1` -> (3, "att.w1"). None for a tensor outside the layers."""
    match = _IN_LAYER.fullmatch(name)
    return LayerName(int(match[1]), match[2]) if match else None


def part_of(name: str) -> str | None:
    """`blocks.3.att.w1` -> "att.w1". None for a tensor outside the layers."""
    in_layer = split_name(name)
    return in_layer.part if in_layer else None


def family_of(names: Iterable[str]) -> str:
    """The major version that these names suggest: 4, 5, 6, 7 or 7a.

    Each version has several telling names, so that one lost tensor does not change the answer.
    """
    parts = {part_of(name) for name in names}
    if parts & _DEEP_EMBED.keys():
        return "7a"
    if parts & {"att.r_k", "att.k_k", "att.x_r"}:
        return "7"
    if parts & {"att.time_maa_x", "att.time_mix_x", "att.time_decay_w1"}:
        return "6"
    if parts & {"att.ln_x.weight", "att.ln_x.bias", "att.gate.weight"}:
        return "5"
    return "4"


def conform(
    tensors: Mapping[str, Tensor],
    file: str,
    label: Callable[[str], str] = str,
    advice: str = SHARD_ADVICE,
) -> tuple[Spec, dict[str, Tensor], dict[str, Tensor]]:
    """The spec, the model's tensors in their canonical shapes, and the tensors left over.

    `label` gives the name by which messages call a tensor. `advice` is for a missing one.
    """
    layers = _count_layers(tensors, file)
    version = family_of(tensors)
    if version == "5":
        version = _minor_version_of_5(tensors)
    axes = _expected_axes(tensors, version, layers)
    leftovers = {
        name: tensor for name, tensor in tensors.items() if name not in axes and name not in UNUSED
    }
    missing = [name for name in axes if name not in tensors]
    if len(missing) > len(axes) / 2 and len(leftovers) > len(tensors) / 2:
        raise unknown_names(file, [label(name) for name in leftovers])
    if missing:
        raise _missing_tensors(file, [label(name) for name in missing], leftovers, advice)

    sizes = _sizes(tensors, axes)
    model = {}
    for name, symbols in axes.items():
        shape = tuple(sizes[symbol] for symbol in symbols)
        model[name] = _reshaped(tensors[name], shape, label(name), file)
    spec = Spec(
        version=version,
        layers=layers,
        width=sizes["C"],
        ffn=sizes["F"],
        heads=sizes["H"],
        head_size=sizes["N"],
        vocab=sizes["V"],
        outputs=sizes["O"],
    )
    if version != "4" and spec.heads * spec.head_size != spec.width:
        name = next(name for name, symbols in axes.items() if symbols[0] == "H")
        raise FileError(
            f"In {file}, the shape of {label(name)} gives {spec.heads} heads, which do not "
            f"divide the width of {spec.width}. The file is damaged, or is another kind of model."
        )
    if spec.outputs > spec.vocab:
        raise FileError(
            f"In {file}, head.weight has {spec.outputs:,} rows but emb.weight only "
            f"{spec.vocab:,}, a shape with which the model could not read its own output."
        )
    return spec, model, leftovers


def not_rwkv(file: str, what: str, names: Iterable[str]) -> FileError:
    """The error for a model that does not run here. `what` is as in "a transformer"."""
    return FileError(
        f"{file} is {what}. RWKV-4, 5, 6, 7 and 7a run here.",
        reason="not-rwkv",
        file=file,
        seen=some_of(names),
    )


def unknown_names(file: str, names: Collection[str], architecture: str = "") -> FileError:
    """The error for a file whose tensors' names say nothing. It shows them, and does not guess."""
    named = f" ({architecture})" if architecture else ""
    what = (
        f"another architecture{named}, or an RWKV under names that are not known here: it holds "
        f"{some_of(names)}"
    )
    return not_rwkv(file, what, names)


def _missing_tensors(
    file: str, missing: list[str], leftovers: Collection[str], advice: str
) -> FileError:
    more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
    if leftovers:
        advice = f"It also holds tensors under names that are not known here: {some_of(leftovers)}."
    return FileError(
        f"{file} is missing the tensor {missing[0]}{more}. {advice}",
        reason="missing-tensor",
        file=file,
        tensor=missing[0],
    )


def _count_layers(names: Iterable[str], file: str) -> int:
    numbers = [in_layer.layer for in_layer in map(split_name, names) if in_layer]
    layers = 1 + max(numbers, default=0)
    if layers > MAX_LAYERS:
        raise FileError(f"{file} has {layers:,} layers, over the limit of {MAX_LAYERS:,}.")
    return layers


def _minor_version_of_5(tensors: Mapping[str, Tensor]) -> str:
    """5.1 added a gate, and 5.2 gave each channel its own decay."""
    if not any(name.endswith(("att.gate.weight", "att.time_mix_g")) for name in tensors):
        return "5.0"
    widths = {tensor.size for name, tensor in tensors.items() if name.endswith("ln1.weight")}
    decays = {tensor.size for name, tensor in tensors.items() if name.endswith("att.time_decay")}
    return "5.2" if widths & decays else "5.1"


def _expected_axes(names: Collection[str], version: str, layers: int) -> dict[str, list[str]]:
    """Each tensor that the model must have, with the symbols of its axes."""
    shapes = dict(_OUTSIDE_LAYERS)
    for layer in range(layers):
        shapes |= {f"blocks.{layer}.{part}": shape for part, shape in LAYER_SHAPES[version].items()}

    # A part of a tuned state is optional, but if one layer has it then all must.
    optional = dict.fromkeys(SHIFT_STATES, "C")
    if version != "4":
        optional = {STATE: "H N N"} | optional
    parts = {part_of(name) for name in names}
    for part, shape in optional.items():
        if part in parts:
            shapes |= {f"blocks.{layer}.{part}": shape for layer in range(layers)}
    return {name: shape.split() for name, shape in shapes.items() if name not in UNUSED}


def _sizes(tensors: Mapping[str, Tensor], axes: Mapping[str, list[str]]) -> dict[str, int]:
    """The size for each symbol, as most tensors have it, so that the odd one out is reported."""
    votes: dict[str, Counter[int]] = defaultdict(Counter)
    for name, symbols in axes.items():
        tensor = tensors[name]
        if len(symbols) == 1:
            votes[symbols[0]][tensor.size] += 1
        elif symbols == ["H", "N"]:
            shape = squeezed(tensor.shape)
            heads = shape[0] if len(shape) > 1 else 1  # a single head's axis is squeezed away
            votes["H"][heads] += 1
        elif tensor.ndim == len(symbols):
            for symbol, size in zip(symbols, tensor.shape, strict=True):
                votes[symbol][size] += 1

    sizes: dict[str, int] = defaultdict(lambda: 1)  # for a symbol with no votes
    for symbol, counter in votes.items():
        commonest, _ = counter.most_common(1)[0]
        sizes[symbol] = max(commonest, 1)
    if "H" in votes:
        sizes["N"] = sizes["C"] // sizes["H"]
    else:
        sizes["H"] = sizes["N"] = 0
    sizes["5"] = 5
    sizes["5Dm"] = 5 * sizes["Dm"]
    sizes["DsDs"] = sizes["Ds"] ** 2
    return sizes


def _reshaped(tensor: Tensor, shape: Shape, name: str, file: str) -> Tensor:
    """The tensor in its canonical shape, from which it may differ only by axes of size 1."""
    if squeezed(tensor.shape) != squeezed(shape) or tensor.size == 0:
        raise FileError(
            f"In {file}, the tensor {name} has the shape {list(tensor.shape)}, where the rest of "
            f"the model calls for {list(shape)}. The file is damaged, or mixes two models."
        )
    if tensor.dtype.decoder is None:
        raise FileError(
            f"{file} stores the tensor {name} as {tensor.dtype.name}, a type that weights cannot "
            "have. Use an F32, F16, BF16 or GGUF copy of the model."
        )
    if tensor.dtype == F64:
        tensor = tensor.widened()
    return tensor.reshape(shape)
