"""Tuned states: the matrices that each layer starts from, in a file of their own or in a model.

Here they are as trainers save them: `blocks.N.att.time_state`, [heads, value, key], and
`blocks.N.att.ts_state` and `blocks.N.ffn.ts_state`, [width], where the shifts were trained too.
"""

import re
from collections.abc import Mapping

import numpy as np

from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import LAYOUT_KEY, web_rwkv
from rwkv_web.checkpoint.dialects.blinkdl import without_wrapping
from rwkv_web.checkpoint.edits import Edits, edited
from rwkv_web.checkpoint.marks import kind_of
from rwkv_web.checkpoint.opening import checkpoint_from
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import SHIFT_STATES, STATE, STATE_PARTS, Spec, split_name
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.dtypes import F16
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Shape
from rwkv_web.notices import some_of
from rwkv_web.sources import open_sources

MAX_VALUES = 64 << 20  # several times those of the largest released model

_NAME = re.compile(
    r"(?:rwkv\.)?blocks\.(?P<layer>\d{1,9})\.(?P<mixer>att|attention|(?:ffn|feed_forward)(?=\.ts))"
    r"\.(?P<part>time_state|ts_state)"
)
_MODEL = re.compile(r"(ffn|feed_forward)\.key\.weight$")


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

    A model that was saved with an exported state has that state's other parts too.
    """
    shapes = state_shapes(checkpoint.spec)
    state = {
        name: edited(checkpoint.tensors.get(name) or zeros(shape), edits.get(name, ()))
        for name, shape in shapes.items()
        if name in checkpoint.tensors or _is_adapted(name, edits)
    }
    for name, tensor in checkpoint.extras.items():
        if name.startswith(STATE_PREFIX) and name.endswith(".shift"):
            shift = name.removeprefix(STATE_PREFIX).removesuffix("shift") + "ts_state"
            if shift not in shapes or tensor.shape != shapes[shift]:
                raise FileError(f"{checkpoint.name} is damaged: {name:.100} has the wrong shape.")
            part = shift.split(".", 2)[2]  # blank ones were not saved
            state = {n: zeros(s) for n, s in shapes.items() if n.endswith(part)} | state
            state[shift] = edited(tensor, edits.get(shift, ()))
        elif name.startswith(STATE_PREFIX):
            state[name] = tensor
    return state


def _is_adapted(name: str, edits: Edits) -> bool:
    """Blend patterns may reach some layers only."""
    return any(other.split(".", 2)[2:] == name.split(".", 2)[2:] for other in edits)


def state_shapes(spec: Spec) -> dict[str, Shape]:
    """Of every tensor that a tuned state for this model may have."""
    shapes: dict[str, Shape] = dict.fromkeys(SHIFT_STATES, (spec.width,))
    if spec.heads:
        shapes[STATE] = (spec.heads, spec.head_size, spec.head_size)
    return {f"blocks.{n}.{part}": shapes[part] for part in shapes for n in range(spec.layers)}


def zeros(shape: Shape) -> Tensor:
    return Tensor.of(np.zeros(1)).strided(0, shape, (0,) * len(shape))


async def _oriented(container: Container) -> dict[str, Tensor]:
    file, tensors, others = container.name, {}, list(container.elsewhere)
    for name, tensor in without_wrapping(container.tensors, file).items():
        if match := _NAME.fullmatch(name):
            mixer = "att" if match["mixer"].startswith("att") else "ffn"
            tensor = tensor.reshape(-1) if match["part"] == "ts_state" else tensor
            tensors[f"blocks.{int(match['layer'])}.{mixer}.{match['part']}"] = tensor
        elif tensor.size > 1 or not is_bookkeeping(name):
            others.append(name)
    kind = kind_of(container.tensors)
    if not tensors:
        advice = "It looks like an adapter: give it as `lora`"
        raise FileError(
            f"{file} holds no tuned state (no time_state). "
            f"{advice if kind == 'adapter' else 'Choose another file'}."
        )
    if kind != "adapter" and any(_MODEL.search(name) for name in others):
        model = await checkpoint_from(container, {})  # its dialect shows
        others = [*model.unmerged, *(name for name in model.extras if split_name(name))]
        if not others:
            return own_state(model, {})
        kind = "adapter" if model.unmerged else "state"
    if others:
        advice = (
            "Give it as `lora`, which applies" if kind != "state" else "It cannot be used without"
        )
        raise FileError(
            f"{file} holds other tensors beside its state: {some_of(others)}. {advice} them."
        )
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
    for name, tensor in tensors.items():
        if tensor.dtype.decoder is None:
            raise FileError(f"{file} stores {name} as {tensor.dtype.name}, not as floats.")
    if sum(tensor.size for tensor in tensors.values()) > MAX_VALUES:
        raise FileError(f"{file} holds over {MAX_VALUES:,} values, the limit for a tuned state.")
    for part in STATE_PARTS:
        if shapes := {name: t.shape for name, t in tensors.items() if name.endswith(part)}:
            _check_part(shapes, part, file, spec)


def _check_part(shapes: Mapping[str, Shape], part: str, file: str, spec: Spec | None) -> None:
    if spec and spec.version == "4" and part == STATE:
        raise FileError(f"RWKV-4 has no tuned states, so {file} is for a later version's model.")
    shape = next(iter(shapes.values()))
    regular = {f"blocks.{layer}.{part}": shape for layer in range(len(shapes))}
    square = len(shape) == 3 and shape[1] == shape[2]
    if (part == STATE and not square) or 0 in shape or shapes != regular:
        wanted = "[heads, size, size]" if part == STATE else "[width]"
        raise FileError(
            f"{file} is not a whole tuned state, which has a {part[4:]} of the same shape {wanted} "
            "for each layer. The file is damaged or incomplete."
        )
    needed = spec and state_shapes(spec)[f"blocks.0.{part}"]
    if spec and needed and (len(shapes), shape) != (spec.layers, needed):
        raise FileError(
            f"{file} is a state for another shape of model: {_described(len(shapes), shape)}, "
            f"where this one has {_described(spec.layers, needed)}. Use a state that was tuned on "
            "this model."
        )


def _described(layers: int, shape: Shape) -> str:
    each = f"{shape[0]} heads of {shape[1]}" if shape[1:] else f"a ts_state of {shape[0]} values"
    return f"{layers} layers with {each}"
