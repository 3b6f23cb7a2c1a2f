"""web-rwkv's `.st`, from its current converter and from that of 0.6.8."""

from rwkv_web.checkpoint.dialects.dialect import TRANSPOSED, Change, Dialect, Rule, rules
from rwkv_web.checkpoint.dialects.layouts import is_web_rwkv
from rwkv_web.checkpoint.spec import STATE, V7_FACTORS, family_of, part_of
from rwkv_web.formats.container import Container
from rwkv_web.formats.tensor import Tensor

CURRENT = "web-rwkv"
OLD = "web-rwkv-0.6.8"

_ATT = "blocks.{}.att.*"
_SWAP_FIRST_AXES = Change(lambda t: t.permute(1, 0, 2), lambda t: t.permute(1, 0, 2))

_Parts = dict[str | None, list[Tensor]]  # every layer's tensor, by its name inside the layer


def dialect(version: str, name: str = CURRENT) -> Dialect:
    """The dialect of the converter `name`. Its `to_stored` does not repeat 5.1's [H] to [H, N]."""
    table: list[Rule] = []
    if name == CURRENT:
        table += rules("blocks.{}.*", "blocks.{}.*", [STATE], TRANSPOSED)
    if name == CURRENT and version.startswith("7"):
        table += rules(_ATT, _ATT, V7_FACTORS, TRANSPOSED)
    if version.startswith(("5", "6")):
        table += rules(_ATT, _ATT, {"time_first": "time_faaaa"})
    if version == "6":
        second = TRANSPOSED if name == CURRENT else _SWAP_FIRST_AXES
        table += [
            *rules("blocks.{}.att.time_mix_*", "blocks.{}.att.time_maa_*", "xwkvrg"),
            *rules("blocks.{}.ffn.time_mix_*", "blocks.{}.ffn.time_maa_*", "kr"),
            *rules(_ATT, _ATT, {"time_mix_w1": "time_maa_w1"}, TRANSPOSED),
            *rules(_ATT, _ATT, {"time_mix_w2": "time_maa_w2"}, second),
            *rules(_ATT, _ATT, ("time_decay_w1", "time_decay_w2"), TRANSPOSED),
        ]
    return Dialect(name, table)


def detect(container: Container, layout: str | None) -> Dialect | None:
    """The `.st` dialect of a model in safetensors, or None if it is a plain copy of a `.pth`.

    Names and shapes decide where they can. `layout` is the option.
    """
    parts: _Parts = {}
    for name, tensor in container.tensors.items():
        parts.setdefault(part_of(name), []).append(tensor)
    width = parts["ln1.weight"][0].size if "ln1.weight" in parts else 0
    family = family_of(container.tensors)
    if family == "5":
        return _detect_5(container, parts, width, layout)
    if family == "6":
        return _detect_6(parts, width)
    if family.startswith("7") and _has_transposed_factors(container, parts, width, layout):
        return dialect(family)
    return None


def _detect_5(
    container: Container, parts: _Parts, width: int, layout: str | None
) -> Dialect | None:
    """Both converters rename the bonus to `time_first`, which elsewhere means its logarithm."""
    if "att.time_first" not in parts or "att.time_decay" not in parts:
        return None
    bonus = parts["att.time_first"][0]
    decay = parts["att.time_decay"][0]
    if bonus.size == width:  # the logarithm only ever had one value a head
        return dialect("5")
    could_be_either = "att.gate.weight" in parts and bonus.size == decay.size
    doubt = "whether its time_first is the bonus or the bonus's logarithm"
    if could_be_either and is_web_rwkv(container, container.tensors.values(), layout, doubt):
        return dialect("5", OLD)
    return None


def _detect_6(parts: _Parts, width: int) -> Dialect | None:
    """Both converters rename `time_maa`, and they differ in the axes of its second factor."""
    if "att.time_maa_x" in parts or "att.time_maa_w1" in parts:
        return None
    is_old = any(tensor.shape[1:] == (5, width) for tensor in parts.get("att.time_mix_w2", []))
    return dialect("6", OLD if is_old else CURRENT)


def _has_transposed_factors(
    container: Container, parts: _Parts, width: int, layout: str | None
) -> bool:
    """Whether RWKV-7's first factors are [rank, width], and not [width, rank]."""
    factors = [tensor for name in "wavg" for tensor in parts.get(f"att.{name}1", [])]
    shapes = [tensor.shape for tensor in factors if tensor.ndim == 2]
    if shapes and all(rows == columns for rows, columns in shapes):
        doubt = "which way round its square low-rank factors are"
        return is_web_rwkv(container, container.tensors.values(), layout, doubt)
    # The majority decides, so that a misshapen one is the one reported.
    transposed = [shape for shape in shapes if shape[1] == width]
    plain = [shape for shape in shapes if shape[0] == width]
    return len(transposed) > len(plain)
