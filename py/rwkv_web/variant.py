"""What turns a loaded base into the model in use: adapters, an initial state and hooks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import Edits
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE
from rwkv_web.checkpoint.tuned_states import own_state, read_tuned_state
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.runtime.state import MAGIC, State
from rwkv_web.sources import DownloadOptions, open_sources

if TYPE_CHECKING:
    from rwkv_web.checkpoint.adapters import LoraInfo, Stack

_HEADER_BYTES = 1 << 20  # more than an exported state takes beyond its values


@dataclass(frozen=True)
class LoraReport:
    changed: int  # tensors that differ from what they were before the call
    tensors: int  # tensors that differ from the base's
    adapters: list[LoraInfo]


@dataclass(frozen=True)
class Start:
    """The state that sequences start from. A blank one has no name."""

    name: str | None
    state: State


@dataclass(frozen=True)
class Variant:
    stack: Stack | None = None
    start: Start | None = None  # in place of the model's own
    hooks: tuple[Hook, ...] = ()
    # Nothing identifies a function, so a hooked model shares its states with no other.
    hook_mark: bytes = field(default=b"", repr=False)

    @property
    def edits(self) -> Edits:
        return self.stack.edits if self.stack else {}

    @property
    def warnings(self) -> list[str]:
        return self.stack.warnings if self.stack else []

    def checkpoint(self, base: Checkpoint) -> Checkpoint:
        """What the edits apply to: `base`, with any tokens that the adapters add."""
        return self.stack.checkpoint if self.stack else base

    @property
    def adapters(self) -> list[LoraInfo]:
        return list(self.stack.infos) if self.stack else []

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the same files and factors, from one visit to the next."""
        digest = (self.start.state if self.start else State("", {})).digest
        return self.stack.identity if self.stack else (), digest, self.hook_mark

    async def changed(
        self,
        base: Checkpoint,
        model: Model,
        options: Mapping[str, Any],
        downloads: DownloadOptions | None = None,
    ) -> Variant:
        """With the options `hooks`, `state` and `lora`, or those of them that are given."""
        new = self
        if "hooks" in options:
            if not isinstance(options["hooks"], Iterable | None):
                raise OptionError("hooks is a list of rwkv_web.Hook.")
            hooks = tuple(options["hooks"] or ())
            new = replace(new, hooks=hooks, hook_mark=os.urandom(16) if hooks else b"")
        if "state" in options:
            state = options["state"]
            new = replace(
                new, start=None if state is None else await open_start(state, model, downloads)
            )
        if "lora" in options:  # last, so that no failure leaves its files open
            new = replace(
                new, stack=await _open_stack(options["lora"], base, self.stack, downloads)
            )
        return new

    async def initial(self, base: Checkpoint, model: Model) -> Start:
        if self.start:
            return self.start
        tensors = own_state(base, self.edits)
        return Start(base.name if tensors else None, await _state_of(tensors, model, base.name))

    def report(self, before: Variant) -> LoraReport:
        old, new = before.edits, self.edits
        changed = sum(old.get(name) != new.get(name) for name in old.keys() | new.keys())
        return LoraReport(changed, len(new), self.adapters)

    def close(self, keeping: Variant | None = None) -> None:
        if self.stack:
            self.stack.close(keeping.stack if keeping else None)


async def _open_stack(
    lora: object, base: Checkpoint, previous: Stack | None, downloads: DownloadOptions | None
) -> Stack | None:
    if not base.unmerged and (lora is None or (isinstance(lora, list | tuple) and not lora)):
        return None
    from rwkv_web.checkpoint.adapters import open_stack

    return await open_stack(lora, base, previous, downloads)


async def open_start(what: object, model: Model, downloads: DownloadOptions | None = None) -> Start:
    """From a tuned-state file, a merged model, a State or an exported State."""
    if isinstance(what, State):
        what.check_fits(model)
        return Start("a state", what)
    sources = await open_sources(what, downloads)
    try:
        first = sources[0]
        if (await first.read(0, min(first.size, len(MAGIC)))).tobytes() != MAGIC:
            tensors = await read_tuned_state(sources, model.spec)
            return Start(first.name, await _state_of(tensors, model, first.name))
        if first.size > 4 * sum(memory.size for memory in model.memories) + _HEADER_BYTES:
            raise FileError(f"{first.name} is a state for a larger model. Use one made with this.")
        state = State.from_bytes((await first.read(0, first.size)).tobytes())
        state.check_fits(model)
        return Start(first.name, state)
    finally:
        for source in sources:
            source.close()


def state_tensors(state: State, model: Model) -> dict[str, Tensor]:
    """A state as a saved model holds it."""
    tensors = {}
    for memory in model.memories:
        array = state.arrays[memory.name]
        if array.ndim == 3:
            tensors[_tuned_name(memory.name)] = Tensor.of(array.swapaxes(1, 2))
        elif not np.array_equal(array, memory.blank()):
            tensors[STATE_PREFIX + memory.name] = Tensor.of(array)
    return tensors


async def _state_of(tensors: Mapping[str, Tensor], model: Model, file: str) -> State:
    arrays = {}
    for memory in model.memories:
        tuned = tensors.get(_tuned_name(memory.name))  # a matrix is [heads, value, key]
        tensor = tuned.T if tuned else tensors.get(STATE_PREFIX + memory.name)
        if tensor is None:
            arrays[memory.name] = memory.blank()
            continue
        if tensor.shape != memory.shape:
            raise FileError(f"{file} is damaged: its state's {memory.name} has the wrong shape.")
        arrays[memory.name] = values = await tensor.floats()
        check_finite(values.reshape(1, -1).view(np.uint8), F32, f"{memory.name} of {file}")
    return State(model.spec.version, arrays)


def _tuned_name(memory: str) -> str:
    return memory.replace("att.wkv", STATE).replace(".shift", ".ts_state")
