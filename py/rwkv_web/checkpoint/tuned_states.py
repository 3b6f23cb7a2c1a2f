"""Tuned states: the matrices that each layer starts from, in a file of their own or in a model.

Here they are as trainers save them: `blocks.N.att.time_state`, [heads, value, key].
"""

import re
from collections.abc import Mapping

import numpy as np

from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import LAYOUT_KEY, web_rwkv
from rwkv_web.checkpoint.dialects.blinkdl import unwrapped
from rwkv_web.checkpoint.edits import Edits, edited
from rwkv_web.checkpoint.opening import checkpoint_from
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE, Spec
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.dtypes import F16
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Shape
from rwkv_web.sources import open_sources

MAX_VALUES = 64 << 20  # several times those of the largest released model

_NAME = re.compile(r"(?:rwkv\.)?blocks\.(\d{1,9})\.(?:att|attention)\.time_state")


async def read_tuned_state(what: object, spec: Spec | None = None) -> dict[str, Tensor]:
    """The state in a trainer's `.pth`, a `.st`, a `.state` or a merged model, read into memory."""
    sources = await open_sources(what)
    try:
        container = await open_container(sources)
        sources += container.files
        tensors = await _oriented(container)
        _check(tensors, container.name, spec)
        values = {name: Tensor.of(await tensor.floats()) for name, tensor in tensors.items()}
        for name, tensor in values.items():
            check_finite(await tensor.read(), tensor.dtype, f"{name} of {container.name}")
        return values
    finally:
        for source in sources:
            source.close()


def own_state(checkpoint: Checkpoint, edits: Edits) -> dict[str, Tensor]:
    """The state merged into a model or brought by its adapters. Empty if there is none.

    A model that was saved with an exported state has that state's other pieces too.
    """
    adapted = any(name.endswith(STATE) for name in edits)
    return {
        name: edited(checkpoint.tensors.get(name) or zeros(shape), edits.get(name, ()))
        for name, shape in state_shapes(checkpoint.spec).items()
        if adapted or name in checkpoint.tensors
    } | {name: t for name, t in checkpoint.extras.items() if name.startswith(STATE_PREFIX)}


def state_shapes(spec: Spec) -> dict[str, Shape]:
    shape = (spec.heads, spec.head_size, spec.head_size)
    return {f"blocks.{layer}.{STATE}": shape for layer in range(spec.layers) if spec.heads}


def zeros(shape: Shape) -> Tensor:
    return Tensor.of(np.zeros(1)).strided(0, shape, (0,) * len(shape))


async def _oriented(container: Container) -> dict[str, Tensor]:
    names = {unwrapped(name): name for name in container.tensors}
    tensors = {
        f"blocks.{int(match[1])}.{STATE}": container.tensors[stored]
        for name, stored in names.items()
        if (match := _NAME.fullmatch(name))
    }
    if not tensors:
        adapter = any(re.search(r"\.lora[_.][AB01]($|\.weight)", name) for name in names)
        advice = "It looks like an adapter: give it as `lora`" if adapter else "Choose another file"
        raise FileError(f"{container.name} holds no tuned state (no time_state). {advice}.")
    if any(name.endswith("ffn.key.weight") for name in names):  # a model's dialect shows
        model = await checkpoint_from(container, {})
        return {name: model.tensors[name] for name in tensors if name in model.tensors}
    if _from_web_rwkv(container, tensors):
        return {name: tensor.T for name, tensor in tensors.items()}
    return tensors


def _from_web_rwkv(container: Container, tensors: Mapping[str, Tensor]) -> bool:
    """The matrices are square, so only the file's origin tells which way round they are."""
    if stated := container.metadata.get(LAYOUT_KEY):
        return stated == web_rwkv.CURRENT
    name = container.name.lower()
    if container.format != "safetensors" or name.endswith(".safetensors"):
        return False
    return name.endswith((".st", ".state")) or all(t.dtype == F16 for t in tensors.values())


def _check(tensors: Mapping[str, Tensor], file: str, spec: Spec | None) -> None:
    if spec and spec.version == "4":
        raise FileError(f"RWKV-4 has no tuned states, so {file} is for a later version's model.")
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    shape = next(iter(shapes.values()), ())
    regular = {f"blocks.{layer}.{STATE}": shape for layer in range(len(shapes))}
    if len(shape) != 3 or shape[1] != shape[2] or 0 in shape or shapes != regular:
        raise FileError(
            f"{file} is not a whole tuned state, which has a time_state of the same shape "
            "[heads, size, size] for each layer. The file is damaged or incomplete."
        )
    if spec and shapes != state_shapes(spec):
        raise FileError(
            f"{file} is a state for another shape of model: {len(shapes)} layers with {shape[0]} "
            f"heads of {shape[1]}, where this one has {spec.layers} layers with {spec.heads} heads "
            f"of {spec.head_size}. Use a state that was tuned on this model."
        )
    if sum(tensor.size for tensor in tensors.values()) > MAX_VALUES:
        raise FileError(f"{file} holds over {MAX_VALUES:,} values, the limit for a tuned state.")
