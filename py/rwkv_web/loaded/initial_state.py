"""The state that sequences start from, and its form as tensors in a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE
from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.model import Model
from rwkv_web.runtime.state import MAGIC, State
from rwkv_web.sources import DownloadOptions, Source, open_sources

_HEADER_BYTES = 1 << 20  # more than an exported state takes beyond its values


@dataclass(frozen=True)
class InitialState:
    """A state with the name of the file that it came from. A blank one has no name."""

    name: str | None
    state: State
    metadata: Mapping[str, str] = field(default_factory=dict)  # its file's


async def open_initial_state(
    option: object,
    model: Model,
    downloads: DownloadOptions | None = None,
    layout: str | None = None,
) -> InitialState:
    """Read the option `state`: a tuned-state file, a merged model, a State or an exported one."""
    if isinstance(option, State):
        option.check_fits(model)
        return InitialState("a state", option)

    sources = await open_sources(option, downloads)
    try:
        name = sources[0].name
        if await _is_exported_state(sources[0]):
            return InitialState(name, await _read_exported_state(sources[0], model))
        tuned = await open_tuned_state(sources, model.spec, layout)
        state = await state_from_tensors(tuned.tensors, model, name)
        return InitialState(name, state, tuned.metadata)
    finally:
        for source in sources:
            source.close()


async def _is_exported_state(source: Source) -> bool:
    first_bytes = await source.read(0, min(source.size, len(MAGIC)))
    return first_bytes.tobytes() == MAGIC


async def _read_exported_state(source: Source, model: Model) -> State:
    value_bytes = 4 * sum(memory.size for memory in model.memories)
    if source.size > value_bytes + _HEADER_BYTES:
        raise FileError(
            f"{source.name} is a state for a larger model. Use one made with this.",
            reason="wrong-model",
            file=source.name,
        )
    state = State.from_bytes((await source.read(0, source.size)).tobytes())
    state.check_fits(model)
    return state


async def state_from_tensors(tensors: Mapping[str, Tensor], model: Model, file: str) -> State:
    """The state that a file's tensors hold. What they leave out is blank."""
    arrays = {}
    for memory in model.memories:
        tuned = tensors.get(_trainers_name(memory.name))
        # A trainer's matrix is [heads, value, key], and ours is [heads, key, value].
        tensor = tuned.T if tuned else tensors.get(STATE_PREFIX + memory.name)
        if tensor is None:
            arrays[memory.name] = memory.blank()
            continue
        if tensor.shape != memory.shape:
            raise FileError(
                f"{file} is damaged: its state's {memory.name} has the wrong shape.",
                reason="damaged",
                file=file,
            )
        values = await tensor.floats()
        check_finite(values.reshape(1, -1).view(np.uint8), F32, f"{memory.name} of {file}")
        arrays[memory.name] = values
    return State(model.spec.version, arrays)


def state_tensors(state: State, model: Model) -> dict[str, Tensor]:
    """A state as a saved model holds it: the matrices, and any vector that is not blank."""
    tensors = {}
    for memory in model.memories:
        array = state.arrays[memory.name]
        if array.ndim == 3:
            tensors[_trainers_name(memory.name)] = Tensor.of(array.swapaxes(1, 2))
        elif not np.array_equal(array, memory.blank()):
            tensors[STATE_PREFIX + memory.name] = Tensor.of(array)
    return tensors


def _trainers_name(array_name: str) -> str:
    """What RWKV's trainers call one of a state's arrays."""
    return array_name.replace("att.wkv", STATE).replace(".shift", ".ts_state")
