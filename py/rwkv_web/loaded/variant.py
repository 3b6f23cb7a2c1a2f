"""What turns a base model into the model in use: adapters, an initial state and hooks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import Edits
from rwkv_web.checkpoint.tuned_states import own_state
from rwkv_web.errors import OptionError
from rwkv_web.loaded.initial_state import InitialState, open_initial_state, state_from_tensors
from rwkv_web.loaded.lora import LoraContents
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.runtime.state import State
from rwkv_web.sources import DownloadOptions

if TYPE_CHECKING:
    from rwkv_web.checkpoint.adapters import LoraInfo, Stack


@dataclass(frozen=True)
class LoraReport:
    """What a change of adapters did."""

    changed: int  # tensors that differ from what they were before the call
    tensors: int  # tensors that differ from the base's
    adapters: list[LoraInfo]


@dataclass(frozen=True)
class Variant:
    """The options `lora`, `state` and `hooks`, with their files open."""

    stack: Stack | None = None  # the adapters, in order
    chosen_state: InitialState | None = None  # in place of the model's own
    state_option: object = field(default=None, repr=False)  # as the caller gave it
    hooks: tuple[Hook, ...] = ()
    # Random, since nothing identifies a function: a hooked model shares its states with no other.
    hooks_id: bytes = field(default=b"", repr=False)
    request_lora: LoraContents | None = field(default=None, repr=False)  # after the adapters

    @property
    def edits(self) -> Edits:
        """How the adapters change each tensor."""
        return self.stack.edits if self.stack else {}

    @property
    def warnings(self) -> list[str]:
        return self.stack.warnings if self.stack else []

    @property
    def adapters(self) -> list[LoraInfo]:
        return list(self.stack.infos) if self.stack else []

    @property
    def tunes_metadata(self) -> list[Mapping[str, str]]:
        """The metadata of the adapters' files and then of the state's, in the order of applying."""
        opened = self.stack.opened.values() if self.stack else ()
        metadata: list[Mapping[str, str]] = [fitted.adapter.metadata for fitted in opened]
        if self.request_lora:
            metadata += self.request_lora.metadata
        if self.chosen_state:
            metadata.append(self.chosen_state.metadata)
        return metadata

    @property
    def files(self) -> list[object]:
        """The adapters' files and the state's, which no output may replace."""
        opened = self.stack.opened.values() if self.stack else ()
        return [self.state_option, *(fitted.adapter.files for fitted in opened)]

    @property
    def identity(self) -> tuple[object, ...]:
        """A value for fingerprints. It is equal for the same files and factors on every visit."""
        adapters = self.stack.identity if self.stack else ()
        if self.request_lora:
            adapters += self.request_lora.identity
        state = self.chosen_state.state if self.chosen_state else State("", {})
        return adapters, state.digest, self.hooks_id

    def checkpoint(self, base: Checkpoint) -> Checkpoint:
        """What the edits apply to: `base`, with any tokens that the adapters add."""
        return self.stack.checkpoint if self.stack else base

    async def changed(
        self,
        base: Checkpoint,
        model: Model,
        options: Mapping[str, Any],
        downloads: DownloadOptions | None = None,
    ) -> Variant:
        """A copy with those of `hooks`, `state` and `lora` that are in `options`.

        The option `layout` says which way round the state's file holds its matrices.
        """
        new = self
        if "hooks" in options:
            hooks = _read_hooks(options["hooks"])
            new = replace(new, hooks=hooks, hooks_id=os.urandom(16) if hooks else b"")
        if "state" in options:
            state = None
            if options["state"] is not None:
                layout = options.get("layout")
                state = await open_initial_state(options["state"], model, downloads, layout)
            new = replace(new, chosen_state=state, state_option=options["state"])
        if "lora" in options:  # last, so that no failure leaves its files open
            stack = await _open_adapters(options["lora"], base, self.stack, downloads)
            new = replace(new, stack=stack)
        return new

    async def initial_state(self, base: Checkpoint, model: Model) -> InitialState:
        """The state that was chosen, or else the model's own."""
        return self.chosen_state or await self.own_state(base, model)

    async def own_state(self, base: Checkpoint, model: Model) -> InitialState:
        """The state inside the model or its adapters, or else a blank one."""
        tensors = own_state(base, self.edits)
        name = base.name if tensors else None
        return InitialState(name, await state_from_tensors(tensors, model, base.name))

    def report(self, before: Variant) -> LoraReport:
        old, new = before.edits, self.edits
        changed = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]
        return LoraReport(len(changed), len(new), self.adapters)

    def close(self, keeping: Variant | None = None) -> None:
        """Close the adapters' files, but for those that `keeping` uses too."""
        if self.stack:
            self.stack.close(keeping.stack if keeping else None)


def _read_hooks(option: object) -> tuple[Hook, ...]:
    if option is None:
        return ()
    if not isinstance(option, Iterable):
        raise OptionError("hooks is a list of rwkv_web.Hook.")
    return tuple(option)


async def _open_adapters(
    option: object, base: Checkpoint, previous: Stack | None, downloads: DownloadOptions | None
) -> Stack | None:
    """The stack for the option `lora`. None if neither that nor the base's file holds one."""
    none_given = option is None or (isinstance(option, list | tuple) and not option)
    if none_given and not base.unmerged:
        return None
    # Imported on demand, since most loads have no adapter and start-up time matters.
    from rwkv_web.checkpoint.adapters import open_stack

    return await open_stack(option, base, previous, downloads)
