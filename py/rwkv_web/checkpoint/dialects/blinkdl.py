"""BlinkDL's own names, which are the canonical ones, and what trainers wrap them in."""

import re
from collections.abc import Mapping

import numpy as np

from rwkv_web.checkpoint.dialects.dialect import Dialect
from rwkv_web.checkpoint.marks import without_peft_steps
from rwkv_web.checkpoint.spec import LAYER_SHAPES, family_of, split_name
from rwkv_web.errors import FileError
from rwkv_web.formats.tensor import Tensor

DIALECT = Dialect("blinkdl")

# Lightning, DeepSpeed, DataParallel, RWKV-PEFT and peft add prefixes, and torch.compile adds a
# step to any path. `model.` is also how flash-linear-attention's own names begin.
_WRAPPING = re.compile(
    r"^((_forward_module|module|_orig_mod|base_model|model(?!\.(embeddings|layers|norm)\.))\.)+"
    r"|(?<=\.)_orig_mod\."
)


def unwrapped(name: str) -> str:
    """A tensor's name without what a trainer added to it."""
    return _WRAPPING.sub("", name)


def without_wrapping(tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    result: dict[str, Tensor] = {}
    # VisualRWKV keeps the model under `rwkv.`, which is also how transformers' names begin.
    prefix = "rwkv." if "rwkv.emb.weight" in map(unwrapped, tensors) else ""
    for stored, tensor in without_peft_steps(tensors, file).items():
        name = unwrapped(stored).removeprefix(prefix)
        if result.setdefault(name, tensor) is not tensor:
            raise FileError(f"{file} holds the tensor {name} twice, under two names.")
    return result


def final_bonus(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Early RWKV-5 files hold the logarithm of the bonus, as `time_first`."""
    result = dict(tensors)
    if family_of(tensors) != "5":
        return result
    for name, tensor in tensors.items():
        bonus = name.removesuffix("time_first") + "time_faaaa"
        if name.endswith(".att.time_first") and bonus not in tensors:
            decay = tensors.get(bonus.replace("time_faaaa", "time_decay"))
            if decay and decay.ndim == 2 and tensor.shape == decay.shape[:1]:
                tensor = tensor.strided(0, decay.shape, (1, 0))  # web-rwkv widens only the decay
            result[bonus] = tensor.map(np.exp)
            del result[name]
    return result


def with_unit_axes(tensors: Mapping[str, Tensor], version: str) -> dict[str, Tensor]:
    """Canonical tensors shaped as BlinkDL saves them, with most vectors as [1, 1, C]."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        _, part = split_name(name) or (0, "")
        plain = part.endswith(("weight", "bias")) or (version == "4" and "time_mix" not in part)
        if LAYER_SHAPES[version].get(part) in ("C", "F") and not plain:
            result[name] = tensor.reshape(1, 1, -1)
    return result
