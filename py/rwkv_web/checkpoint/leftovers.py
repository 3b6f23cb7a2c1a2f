"""Judges the tensors in a model's file that are not the model's own.

No trained tensor is dropped in silence: each is applied, refused, or named in a warning.
"""

import re
from collections.abc import Collection, Mapping

from rwkv_web.checkpoint.kinds import adapted_module, is_state_tensor
from rwkv_web.checkpoint.wrappers import unwrapped_names
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor
from rwkv_web.notices import some_of

# The name of another kind of state or adapter inside one of the model's own layers.
_TRAINED_ON_TOP = re.compile(
    r"^(rwkv\.|model\.)?(blocks|layers|blk)\.\d+(\..*)?"
    r"[._](state|offset|lora|adapter|disha|bone|miss)(?![a-z])"
)
_MAX_BIAS_VALUES = 1 << 22  # a larger bias is not read to see whether it is zero
_MAX_MODULE_STEPS = 8  # no module of a model has a longer path


async def sort_leftovers(
    leftovers: Mapping[str, Tensor], model_names: Collection[str], file: str
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors of an adapter that was never merged, and those of unknown meaning.

    One that plainly takes part in the model's maths is refused. `model_names` are the stored names
    of the model's own tensors.
    """
    unmerged = {}
    unknown = {}
    for name, tensor in leftovers.items():
        if _adapts_model(name, model_names):
            unmerged[name] = tensor
            continue
        in_maths = _belongs_to_module(name, model_names) or _TRAINED_ON_TOP.search(name)
        if in_maths and not await _changes_nothing(name, tensor):
            raise FileError(
                f"{file} holds the tensor {name:.100}, which belongs to one of its layers but has "
                "no place in RWKV's maths, so it would run wrongly here. Export the model from its "
                "trainer as a plain RWKV."
            )
        unknown[name] = tensor
    return unmerged, unknown


def refuse_trained_elsewhere(container: Container, model_names: Collection[str]) -> None:
    """Refuses a pickle that has an adapter or a state outside its state dict.

    A copy of one that is inside it, such as a moving average, is allowed.
    """
    trained = []
    for path in container.elsewhere:
        key = path.rpartition("/")[2]
        name = unwrapped_names([key], container.name)[key]
        is_trained = is_state_tensor(name) or _adapts_model(name, model_names)
        if is_trained and name not in container.tensors:
            trained.append(path)
    if trained:
        raise FileError(
            f"{container.name} holds an adapter or a state apart from its weights: "
            f"{some_of(trained)}. Save them all in one dictionary, or each in a file of its own."
        )


def _adapts_model(name: str, model_names: Collection[str]) -> bool:
    module = adapted_module(name)
    return module is not None and f"{module}.weight" in model_names


def _belongs_to_module(name: str, model_names: Collection[str]) -> bool:
    """Whether the name is `X.something`, where `X.weight` is one of the model's tensors."""
    steps = name.split(".", _MAX_MODULE_STEPS)
    modules = (".".join(steps[:count]) for count in range(1, len(steps)))
    return any(f"{module}.weight" in model_names for module in modules)


async def _changes_nothing(name: str, tensor: Tensor) -> bool:
    """Whether the tensor is empty, or is a bias of zeros."""
    if tensor.size == 0:
        return True
    if not name.endswith(".bias") or tensor.dtype.decoder is None or tensor.size > _MAX_BIAS_VALUES:
        return False
    return not (await tensor.floats()).any()
