"""Tuned states: the matrices that each layer starts from, in a file of their own or in a model.

Here they are as trainers save them: `blocks.N.att.time_state`, [heads, value, key], and
`blocks.N.att.ts_state` and `blocks.N.ffn.ts_state`, [width], where the shifts were trained too.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.defaults import defaults_metadata, read_defaults
from rwkv_web.checkpoint.dialects.layouts import is_web_rwkv, read_layout
from rwkv_web.checkpoint.edits import Edits, edited
from rwkv_web.checkpoint.kinds import Kind, kind_of
from rwkv_web.checkpoint.loader import checkpoint_from
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import SHIFT_STATES, STATE, STATE_PARTS, Spec, part_of, split_name
from rwkv_web.checkpoint.wrappers import unwrap
from rwkv_web.errors import FileError, Option
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.container import is_bookkeeping
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Shape
from rwkv_web.notices import some_of
from rwkv_web.sources import open_sources

MAX_VALUES = 64 << 20  # several times those of the largest released model

# A state's tensor under BlinkDL's names or transformers'.
_STORED_NAME = re.compile(r"(?:rwkv\.)?blocks\.(?P<layer>\d{1,9})\.(?P<part>.+)")
_STORED_PARTS = {part: part for part in STATE_PARTS} | {
    "attention.time_state": "att.time_state",
    "attention.ts_state": "att.ts_state",
    "feed_forward.ts_state": "ffn.ts_state",
}
# A tensor that every model has, and so shows that the file is a whole model.
_FFN_KEY = re.compile(r"(ffn|feed_forward|mlp)\.key\.weight$")


@dataclass(frozen=True)
class TunedState:
    """A tuned state that has been read into memory."""

    name: str  # its file's
    tensors: dict[str, Tensor]
    metadata: dict[str, str]  # it may state the chat format that the state was tuned in

    @property
    def template(self) -> str | None:
        """The chat template that it was tuned in, if its file says."""
        return read_defaults(self.metadata).get("template")


async def open_tuned_state(
    what: object, spec: Spec | None = None, layout: str | None = None
) -> TunedState:
    """Read the state in a trainer's `.pth`, a `.st`, a `.state`, an `.rmpack` or a merged model.

    With a `spec`, the state must fit that model. `layout` is the option.
    """
    layout = read_layout(layout)
    sources = await open_sources(what)
    try:
        container = await open_container(sources)
        sources += container.files
        tensors = await _state_tensors(container, spec, layout)
        in_memory = {name: Tensor.of(await tensor.floats()) for name, tensor in tensors.items()}
        for name, tensor in in_memory.items():
            check_finite(await tensor.read(), tensor.dtype, f"{name} of {container.name}")
        return TunedState(container.name, in_memory, _state_metadata(container))
    finally:
        for source in sources:
            source.close()


def own_state(checkpoint: Checkpoint, edits: Edits) -> dict[str, Tensor]:
    """The state merged into a model or brought by its adapters. Empty if there is none.

    A model that was saved with an exported state has that state's other parts too.
    """
    shapes = state_shapes(checkpoint.spec)
    # Blend patterns may reach some layers only. The others then start from zeros.
    edited_parts = {part_of(name) for name in edits}
    state = {}
    for name, shape in shapes.items():
        if name in checkpoint.tensors or part_of(name) in edited_parts:
            base = checkpoint.tensors.get(name) or Tensor.zeros(shape)
            state[name] = edited(base, edits.get(name, ()))

    for stored, tensor in checkpoint.extras.items():
        if not stored.startswith(STATE_PREFIX):
            continue
        if not stored.endswith(".shift"):
            state[stored] = tensor
            continue
        name = stored.removeprefix(STATE_PREFIX).removesuffix("shift") + "ts_state"
        if tensor.shape != shapes.get(name):
            raise FileError(
                f"{checkpoint.name} is damaged: {stored:.100} has the wrong shape.",
                reason="damaged",
                file=checkpoint.name,
            )
        state[name] = edited(tensor, edits.get(name, ()))
        for other, shape in shapes.items():  # blank shifts were not saved
            if part_of(other) == part_of(name) and other not in state:
                state[other] = Tensor.zeros(shape)
    return state


def state_shapes(spec: Spec) -> dict[str, Shape]:
    """The shape of every tensor that a tuned state for this model may have."""
    parts: dict[str, Shape] = dict.fromkeys(SHIFT_STATES, (spec.width,))
    if spec.heads:
        parts[STATE] = (spec.heads, spec.head_size, spec.head_size)
    return {
        f"blocks.{layer}.{part}": shape
        for part, shape in parts.items()
        for layer in range(spec.layers)
    }


def _state_metadata(container: Container) -> dict[str, str]:
    if container.format == "rmpack" and container.fields.get("flower_template"):
        return defaults_metadata({"template": "flower"})
    return container.metadata


async def _state_tensors(
    container: Container, spec: Spec | None, layout: str | None
) -> dict[str, Tensor]:
    """The container's state under a trainer's names and in a trainer's orientation, checked."""
    file = container.name
    tensors, others = _split_state(container)
    kind = kind_of(container.tensors)
    if not tensors:
        raise _no_state(container, kind)
    if kind != "adapter" and any(_FFN_KEY.search(name) for name in others):
        tensors = await _state_of_model(container, layout)
        _check_state(tensors, file, spec)
        return tensors
    if others:
        raise _more_than_a_state(file, others, is_adapter=kind != "state")

    _check_state(tensors, file, spec)
    has_matrices = any(name.endswith(STATE) for name in tensors)
    doubt = "which way round its state is"
    if has_matrices and is_web_rwkv(container, tensors.values(), layout, doubt):
        return {name: tensor.T for name, tensor in tensors.items()}
    return tensors


def _split_state(container: Container) -> tuple[dict[str, Tensor], list[str]]:
    """The state's tensors by canonical name, and the names of the others, less any counters."""
    tensors = {}
    others = list(container.elsewhere)
    for name, tensor in unwrap(container.tensors, container.name).items():
        match = _STORED_NAME.fullmatch(name)
        if match and match["part"] in _STORED_PARTS:
            part = _STORED_PARTS[match["part"]]
            canonical = f"blocks.{int(match['layer'])}.{part}"
            tensors[canonical] = tensor.reshape(-1) if part in SHIFT_STATES else tensor
        elif tensor.size > 1 or not is_bookkeeping(name):
            others.append(name)
    return tensors, others


async def _state_of_model(container: Container, layout: str | None) -> dict[str, Tensor]:
    """The state in a whole model, whose dialect shows which way round it is."""
    model = await checkpoint_from(container, {}, layout)
    others = [*model.unmerged, *(name for name in model.extras if split_name(name))]
    if others:
        raise _more_than_a_state(container.name, others, is_adapter=bool(model.unmerged))
    return own_state(model, {})


def _no_state(container: Container, kind: Kind) -> FileError:
    problem = f"{container.name} holds no tuned state (no blocks.N.att.time_state). "
    if kind == "adapter":
        return FileError(problem, "It looks like an adapter: give it as ", Option("lora"), ".")
    seen = some_of(list(container.tensors)[:3]) or "no tensors"
    return FileError(problem, f"It starts with {seen}. Choose another file.")


def _more_than_a_state(file: str, others: list[str], is_adapter: bool) -> FileError:
    problem = f"{file} holds other tensors beside its state: {some_of(others)}. "
    if is_adapter:
        return FileError(problem, "Give it as ", Option("lora"), ", which applies them.")
    return FileError(problem, "It cannot be used without them.")


def _check_state(tensors: Mapping[str, Tensor], file: str, spec: Spec | None) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype.decoder is None:
            raise FileError(f"{file} stores {name} as {tensor.dtype.name}, not as floats.")
    if sum(tensor.size for tensor in tensors.values()) > MAX_VALUES:
        raise FileError(f"{file} holds over {MAX_VALUES:,} values, the limit for a tuned state.")
    for part in STATE_PARTS:
        shapes = {name: tensor.shape for name, tensor in tensors.items() if name.endswith(part)}
        if not shapes:
            continue
        shape = _common_shape(shapes, part, file)
        if spec is not None:
            _check_fit(len(shapes), shape, part, file, spec)


def _common_shape(shapes: Mapping[str, Shape], part: str, file: str) -> Shape:
    """The one shape that this part of the state must have in every layer."""
    shape = next(iter(shapes.values()))
    is_regular = shapes == {f"blocks.{layer}.{part}": shape for layer in range(len(shapes))}
    is_square = len(shape) == 3 and shape[1] == shape[2]
    if is_regular and 0 not in shape and (is_square or part != STATE):
        return shape
    wanted = "[heads, size, size]" if part == STATE else "[width]"
    raise FileError(
        f"{file} is not a whole tuned state, which has a {part.partition('.')[2]} of the same "
        f"shape {wanted} for each layer. The file is damaged or incomplete.",
        reason="damaged",
        file=file,
    )


def _check_fit(layers: int, shape: Shape, part: str, file: str, spec: Spec) -> None:
    if spec.version == "4" and part == STATE:
        raise FileError(
            f"RWKV-4 has no tuned states, so {file} is for a later version's model.",
            reason="wrong-model",
            file=file,
        )
    needed = state_shapes(spec)[f"blocks.0.{part}"]
    if layers != spec.layers or shape != needed:
        raise FileError(
            f"{file} is a state for another shape of model: {_describe(layers, shape)}, where "
            f"this one has {_describe(spec.layers, needed)}. Use a state that was tuned on this "
            "model.",
            reason="wrong-model",
            file=file,
        )


def _describe(layers: int, shape: Shape) -> str:
    if len(shape) == 1:
        return f"{layers} layers with a ts_state of {shape[0]} values"
    return f"{layers} layers with {shape[0]} heads of {shape[1]}"
