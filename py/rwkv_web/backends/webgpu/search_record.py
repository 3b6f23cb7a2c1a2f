"""How far the search for shapes has come on one adapter, and how that is cached."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.backends.webgpu.shaders.shapes import (
    HARDWARE,
    HARDWARE_CHOICES,
    SOFTWARE,
    SOFTWARE_CHOICES,
    Choices,
    Shapes,
)
from rwkv_web.backends.webgpu.weights.packs import GpuWeights
from rwkv_web.checkpoint.spec import Spec

CACHE_VERSION = 3  # an entry of any other version is measured again


def default_shapes(device: Device) -> Shapes:
    return SOFTWARE if device.software else HARDWARE


def options_of(device: Device) -> Choices:
    """For each field of Shapes that has a choice on this device: the default, then the rest."""
    options = {}
    for field, others in (SOFTWARE_CHOICES if device.software else HARDWARE_CHOICES).items():
        supported = [shape for shape in others if shape.features <= device.features]
        if supported:
            options[field] = [getattr(default_shapes(device), field), *supported]
    return options


@dataclass
class SearchRecord:
    """The search for one adapter and one kind of model. Its numbers index `options[field]`."""

    device: Device
    file: str  # in the device's cache
    options: Choices
    choice: dict[str, int]  # the fastest option so far
    tried: dict[str, int]  # the last option that was timed; they are tried in order

    @classmethod
    def blank(cls, device: Device, spec: Spec, weights: GpuWeights) -> "SearchRecord":
        options = options_of(device)
        types = sorted({segments[0].recipe.dtype.name for segments in weights.segments.values()})
        key = repr((device.name, spec.version, spec.width, types, options))
        file = hashlib.sha256(key.encode()).hexdigest()[:32] + ".json"
        return cls(device, file, options, dict.fromkeys(options, 0), dict.fromkeys(options, 0))

    @property
    def shapes(self) -> Shapes:
        """The fastest so far."""
        chosen: dict[str, Any] = {field: self.options[field][n] for field, n in self.choice.items()}
        return replace(default_shapes(self.device), **chosen)

    @property
    def unfinished(self) -> list[str]:
        """The fields that have options left to try."""
        return [field for field, n in self.tried.items() if n + 1 < len(self.options[field])]

    def note(self, field: str, option: int, leads: bool) -> None:
        self.tried[field] = option
        if leads:
            self.choice[field] = option

    async def read(self) -> bool:
        """Take over the cached entry. False if it is missing, damaged or of another version."""
        try:
            cached = json.loads(await self.device.read_cached(self.file) or "")
            version = cached["version"]
            choice = self._indices(cached["choice"])
            tried = self._indices(cached["tried"])
        except (ValueError, KeyError, TypeError):
            return False
        if version != CACHE_VERSION:
            return False
        self.choice = choice
        self.tried = tried
        return True

    async def write(self) -> None:
        entry = {"version": CACHE_VERSION, "choice": self.choice, "tried": self.tried}
        await self.device.write_cached(self.file, json.dumps(entry))

    def _indices(self, stored: Any) -> dict[str, int]:
        indices = {field: stored[field] for field in self.options}
        for field, index in indices.items():
            if type(index) is not int or not 0 <= index < len(self.options[field]):
                raise ValueError(f"{field} has no option {index!r}")
        return indices
