"""Where a model's values lie on the GPU.

A dispatch may bind only eight buffers, and may not both read and write one through different
bindings. So the values that one stage writes share a buffer, side by side in each row.
"""

from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.webgpu.device import Arena, Buffer, Span
from rwkv_web.models.model import Model
from rwkv_web.models.stages import Lookup, written

ALIGNMENT = 32  # the widest span that a kernel decodes; the padding stays zero


@dataclass(frozen=True)
class Value:
    buffer: Buffer
    offset: int  # these three count floats
    stride: int
    width: int

    def span(self, rows: int) -> Span:
        """The first rows of the whole buffer."""
        return Span(self.buffer, 0, 4 * rows * self.stride)

    def within(self, data: Bytes) -> Floats:
        """A view of this value in the bytes of its `span`."""
        rows = data.view(np.float32).reshape(-1, self.stride)
        return rows[:, self.offset : self.offset + self.width]


def padded(width: int) -> int:
    return width + -width % ALIGNMENT


def group_values(model: Model) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    lookups: list[str] = []  # the host writes all of these at once
    for stage in model.stages:
        names = list(written(stage))
        fresh = lookups if isinstance(stage, Lookup) else []
        group = next((groups[name] for name in names if name in groups), fresh)
        for name in names:
            if name not in groups:
                group.append(name)
            assert groups.setdefault(name, group) is group, f"two stages place {name}"
    return list({id(group): group for group in groups.values()}.values())


def allocate_values(arena: Arena, model: Model, rows: int, outputs: int) -> dict[str, Value]:
    values = {}
    for group in group_values(model):
        stride = sum(padded(model.widths[name]) for name in group)
        buffer, offset = arena.buffer(4 * stride * (outputs if "logits" in group else rows)), 0
        for name in group:
            values[name] = Value(buffer, offset, stride, model.widths[name])
            offset += padded(model.widths[name])
    return values


def joined(values: dict[str, Value], arrays: dict[str, Floats]) -> dict[Buffer, Bytes]:
    """The rows of each buffer that `arrays` have a part in, with zeros everywhere else."""
    buffers: dict[Buffer, Bytes] = {}
    for name, array in arrays.items():
        value = values[name]
        if value.buffer not in buffers:
            buffers[value.buffer] = np.zeros(value.span(len(array)).size, np.uint8)
        value.within(buffers[value.buffer])[...] = array
    return buffers
