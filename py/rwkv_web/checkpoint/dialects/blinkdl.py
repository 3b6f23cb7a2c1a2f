"""BlinkDL's own names, which are the canonical ones."""

from collections.abc import Mapping

import numpy as np

from rwkv_web.checkpoint.dialects.dialect import Dialect
from rwkv_web.checkpoint.spec import LAYER_SHAPES, family_of, split_name
from rwkv_web.formats.tensor import Tensor

DIALECT = Dialect("blinkdl")


def final_bonus(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors with RWKV-5's bonus as `time_faaaa`.

    Early RWKV-5 files hold its logarithm instead, as `time_first`.
    """
    result = dict(tensors)
    if family_of(tensors) != "5":
        return result
    for name, tensor in tensors.items():
        stem = name.removesuffix("time_first")
        if not name.endswith(".att.time_first") or stem + "time_faaaa" in tensors:
            continue
        decay = tensors.get(stem + "time_decay")
        if decay is not None and decay.ndim == 2 and tensor.shape == decay.shape[:1]:
            # web-rwkv's converter repeats the decay for each channel, and leaves this one as it is.
            tensor = tensor.strided(0, decay.shape, (1, 0))
        result[stem + "time_faaaa"] = tensor.map(np.exp)
        del result[name]
    return result


def with_unit_axes(tensors: Mapping[str, Tensor], version: str) -> dict[str, Tensor]:
    """Canonical tensors shaped as BlinkDL saves them, with most vectors as [1, 1, C]."""
    return {
        name: tensor.reshape(1, 1, -1) if _has_unit_axes(name, version) else tensor
        for name, tensor in tensors.items()
    }


def _has_unit_axes(name: str, version: str) -> bool:
    in_layer = split_name(name)
    if in_layer is None:
        return False
    is_vector = LAYER_SHAPES[version].get(in_layer.part) in ("C", "F")
    if not is_vector or name.endswith(("weight", "bias")):
        return False
    return version != "4" or "time_mix" in name
