"""Tensors in a model's file that are none of the model's own."""

import re
from collections.abc import Callable, Mapping

from rwkv_web.checkpoint.dialects.blinkdl import unwrapped
from rwkv_web.checkpoint.marks import adapted_module, is_adapters_or_states
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor
from rwkv_web.notices import some_of

# In one of the model's own layers, what another kind of state or adapter is called.
_TRAINED_ON_TOP = re.compile(
    r"^(rwkv\.|model\.)?(blocks|layers|blk)\.\d+(\..*)?"
    r"[._](state|offset|lora|adapter|disha|bone|miss)(?![a-z])"
)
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
        if (attached or _TRAINED_ON_TOP.search(name)) and not await _changes_nothing(name, tensor):
            raise FileError(
                f"{file} holds the tensor {name:.100}, which belongs to one of its layers but has "
                "no place in RWKV's maths, so it would run wrongly here. Export the model from its "
                "trainer as a plain RWKV."
            )
        unknown[name] = tensor
    return unmerged, unknown


def refuse_trained_elsewhere(container: Container, is_weight: Callable[[str], bool]) -> None:
    """An adapter or a state in a dictionary of its own. A copy, such as an average, is neither."""
    names = {path: unwrapped(path.rpartition("/")[2]) for path in container.elsewhere}
    if trained := [
        path
        for path, name in names.items()
        if is_adapters_or_states(name)
        and name not in container.tensors
        and (not (module := adapted_module(name)) or is_weight(f"{module}.weight"))
    ]:
        raise FileError(
            f"{container.name} holds an adapter or a state apart from its weights: "
            f"{some_of(trained)}. Save them all in one dictionary, or each in a file of its own."
        )


async def _changes_nothing(name: str, tensor: Tensor) -> bool:
    if not name.endswith(".bias") or tensor.dtype.decoder is None or tensor.size > _MAX_BIAS:
        return not tensor.size
    return not (await tensor.floats()).any()
