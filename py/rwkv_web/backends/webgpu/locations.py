"""Where a model's values lie on the GPU.

A dispatch may bind only eight buffers, and may not both read and write one through different
bindings. So the values that one dispatch writes share a buffer, side by side for each token.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.sharing import Group, storage_owners
from rwkv_web.backends.webgpu.device import Arena, Buffer, Span
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.models.graph import Value
from rwkv_web.models.mixer import Point

ALIGNMENT = 32  # the widest span that a kernel decodes; the padding stays zero


@dataclass(frozen=True)
class Location:
    buffer: Buffer
    offset: int  # these three count floats
    stride: int
    width: int

    def span(self, tokens: int) -> Span:
        """The first tokens of the whole buffer."""
        return Span(self.buffer, 0, 4 * tokens * self.stride)

    def within(self, data: Bytes) -> Floats:
        """A view of this value in the bytes of its `span`."""
        rows = data.view(np.float32).reshape(-1, self.stride)
        return rows[:, self.offset : self.offset + self.width]


def padded(width: int) -> int:
    return width + -width % ALIGNMENT


def stride_of(group: Group) -> int:
    return sum(padded(value.width) for value in group)


def allocate(
    arena: Arena, order: list[Fused | Point], tokens: int, fewer: Mapping[Value, int]
) -> dict[Value, Location]:
    """Room for `tokens` of each value, or as many as `fewer` says."""
    uses = [
        (e.reads, [e.stored]) if isinstance(e, Fused) else (e.reads.values(), []) for e in order
    ]
    locations: dict[Value, Location] = {}
    for group, owner in storage_owners(uses).items():
        offset, stride = 0, stride_of(group)
        buffer = locations[owner[0]].buffer if group is not owner else None
        for value in group:
            buffer = buffer or arena.buffer(4 * stride * fewer.get(value, tokens))
            locations[value] = Location(buffer, offset, stride, value.width)
            offset += padded(value.width)
    return locations


def joined(values: Mapping[Value, Location], arrays: Mapping[Value, Floats]) -> dict[Buffer, Bytes]:
    """The contents of each buffer that `arrays` have a part in, with zeros everywhere else."""
    buffers: dict[Buffer, Bytes] = {}
    for value, array in arrays.items():
        location = values[value]
        if location.buffer not in buffers:
            buffers[location.buffer] = np.zeros(location.span(len(array)).size, np.uint8)
        location.within(buffers[location.buffer])[...] = array
    return buffers
