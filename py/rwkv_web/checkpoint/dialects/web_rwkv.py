"""web-rwkv's `.st`, from its current converter and from that of 0.6.8."""

from collections.abc import Mapping

from rwkv_web.checkpoint.dialects.dialect import TRANSPOSED, Change, Dialect, Rule, rules
from rwkv_web.checkpoint.spec import STATE, family_of, split_name
from rwkv_web.formats.tensor import Tensor

CURRENT, OLD = "web-rwkv", "web-rwkv-0.6.8"

_ATT = "blocks.{}.att.*"
_FACTORS = [name + index for name in "wavg" for index in "12"]
_SWAP_FIRST_AXES = Change(lambda t: t.permute(1, 0, 2), lambda t: t.permute(1, 0, 2))


def dialect(version: str, name: str = CURRENT) -> Dialect:
    """The way back leaves out one step: the current converter repeats 5.1's [H] to [H, N]."""
    table: list[Rule] = []
    if name == CURRENT:
        table += rules("blocks.{}.*", "blocks.{}.*", [STATE], TRANSPOSED)
    if name == CURRENT and version[0] == "7":
        table += rules(_ATT, _ATT, _FACTORS, TRANSPOSED)
    if version[0] in "56":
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


def detect(tensors: Mapping[str, Tensor], presumed: bool) -> Dialect | None:
    """The `.st` dialect of a safetensors file, or None if it is a plain copy of a `.pth`.

    `presumed` decides where names and shapes cannot.
    """
    family = family_of(tensors)
    parts: dict[str, list[Tensor]] = {}
    for name, tensor in tensors.items():
        if split := split_name(name):
            parts.setdefault(split[1], []).append(tensor)
    width = parts["ln1.weight"][0].size if "ln1.weight" in parts else 0

    if family == "5" and "att.time_first" in parts and "att.time_decay" in parts:
        bonus, decay = parts["att.time_first"][0], parts["att.time_decay"][0]
        # One value a head in a gated model may be the bonus, renamed, or its logarithm.
        unclear = "att.gate.weight" in parts and bonus.size == decay.size
        if bonus.size == width:
            return dialect(family)
        return dialect(family, OLD) if unclear and presumed else None
    if family == "6" and "att.time_maa_x" not in parts and "att.time_maa_w1" not in parts:
        old = any(tensor.shape[1:] == (5, width) for tensor in parts.get("att.time_mix_w2", []))
        return dialect(family, OLD if old else CURRENT)
    if family[0] == "7":
        firsts = [t.shape for name in "wavg" for t in parts.get(f"att.{name}1", []) if t.ndim == 2]
        lead = sum((cols == width) - (rows == width) for rows, cols in firsts)
        return dialect(family) if lead > 0 or (lead == 0 and presumed) else None
    return None
