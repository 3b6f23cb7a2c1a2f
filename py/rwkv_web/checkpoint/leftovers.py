"""Tensors in a model's file that are none of the model's own."""

import re
from collections.abc import Callable, Mapping

from rwkv_web.checkpoint.marks import adapted_module
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor

_STARTING = re.compile(r"(blocks|layers|blk)\.\d+\..*[._](state|offset)(?![a-z])")
_MAX_BIAS = 1 << 22


async def sort_leftovers(
    extras: Mapping[str, Tensor], is_weight: Callable[[str], bool], file: str
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Those of an adapter that was never merged, and those of unknown meaning.

    One that plainly takes part in the model's maths is refused. `is_weight` takes stored names.
    """
    unmerged, unknown = {}, {}
    for name, tensor in extras.items():
        module = adapted_module(name)
        if module and is_weight(f"{module}.weight"):
            unmerged[name] = tensor
            continue
        steps = name.split(".", 8)
        attached = any(is_weight(".".join([*steps[:n], "weight"])) for n in range(1, len(steps)))
        starting = _STARTING.search(name) and not name.startswith(STATE_PREFIX)
        if (attached or starting) and not await _changes_nothing(name, tensor):
            raise FileError(
                f"{file} holds the tensor {name:.100}, which belongs to one of its layers but has "
                "no place in RWKV's maths, so it would run wrongly here. Export the model from its "
                "trainer as a plain RWKV."
            )
        unknown[name] = tensor
    return unmerged, unknown


async def _changes_nothing(name: str, tensor: Tensor) -> bool:
    if not name.endswith(".bias") or tensor.dtype.decoder is None or tensor.size > _MAX_BIAS:
        return not tensor.size
    return not (await tensor.floats()).any()
