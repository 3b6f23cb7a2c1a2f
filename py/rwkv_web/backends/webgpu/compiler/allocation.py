"""Allocation: where a graph's values lie on the GPU.

A dispatch may bind only eight buffers, and may not both read and write one through different
bindings. So the values that one dispatch writes share a buffer, side by side for each token.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Capacity
from rwkv_web.backends.webgpu.compiler.fusion import Fused, FusedModel
from rwkv_web.backends.webgpu.device.base import Arena, Buffer, Span
from rwkv_web.backends.webgpu.shaders.rounding import round_up
from rwkv_web.models.graph import Value
from rwkv_web.models.launch import History
from rwkv_web.models.liveness import Access, Group, share_storage
from rwkv_web.models.model import Model

ALIGNMENT = 32  # floats: the widest span that a kernel decodes. The padding stays zero


@dataclass(frozen=True)
class Location:
    """Where a value lies. Its numbers count floats."""

    buffer: Buffer
    offset: int  # within a token's row
    stride: int  # from one token's row to the next
    width: int

    def span(self, tokens: int) -> Span:
        """The first rows of the whole buffer."""
        return Span(self.buffer, 0, 4 * tokens * self.stride)

    def within(self, data: Bytes) -> Floats:
        """A view of this value in the bytes of its `span`."""
        rows = data.view(np.float32).reshape(-1, self.stride)
        return rows[:, self.offset : self.offset + self.width]


def padded(width: int) -> int:
    return round_up(width, ALIGNMENT)


def stride_of(group: Group) -> int:
    return sum(padded(value.width) for value in group)


def allocate(arena: Arena, fused: FusedModel, capacity: Capacity) -> dict[Value, Location]:
    """A location for every stored value. Buffers are reused once their values are dead."""
    accesses = [Access((), [fused.from_host])]
    for part in fused.parts:
        for each in part:
            if isinstance(each, Fused):
                accesses.append(Access(each.reads, [each.stored]))
            else:
                accesses.append(Access(each.reads.values(), []))

    locations: dict[Value, Location] = {}
    for group, owner in share_storage(accesses).items():
        stride = stride_of(group)
        if group is owner:
            rows = capacity.outputs if group[0] in fused.model.head_values else capacity.tokens
            buffer = arena.buffer(4 * stride * rows)
        else:
            buffer = locations[owner[0]].buffer
        offset = 0
        for value in group:
            locations[value] = Location(buffer, offset, stride, value.width)
            offset += padded(value.width)
    return locations


def buffer_contents(
    locations: Mapping[Value, Location], arrays: Mapping[Value, Floats]
) -> dict[Buffer, Bytes]:
    """The bytes of each buffer that `arrays` have a part in, with zeros everywhere else."""
    contents: dict[Buffer, Bytes] = {}
    for value, array in arrays.items():
        location = locations[value]
        if location.buffer not in contents:
            contents[location.buffer] = np.zeros(location.span(len(array)).size, np.uint8)
        location.within(contents[location.buffer])[...] = array
    return contents


class HistoryPart(NamedTuple):
    """One array in an entry of a stage's `History`, and where it starts, in floats."""

    name: str
    offset: int


class HistoryLayout(NamedTuple):
    """An entry of a stage's `History`, in floats. There is one for each token, and one more."""

    parts: tuple[HistoryPart, ...]
    stride: int


def history_layout(history: History, width: int, head_size: int) -> HistoryLayout:
    sizes = dict.fromkeys(history.states, width * head_size) | dict.fromkeys(history.rows, width)
    parts = []
    offset = 0
    for name, size in sizes.items():
        parts.append(HistoryPart(name, offset))
        offset += size
    return HistoryLayout(tuple(parts), offset)


def history_entry_bytes(model: Model) -> int:
    """The largest entry that any stage needs. All of them share one buffer."""
    histories = {stage.kind.history for stage in model.stages if stage.kind.history}
    layouts = (history_layout(each, model.spec.width, model.spec.head_size) for each in histories)
    return max((4 * layout.stride for layout in layouts), default=0)


def largest_row_bytes(fused: FusedModel, with_head: bool) -> int:
    """The most that one token takes in any one buffer, which limits the tokens in a step."""
    model = fused.model
    groups = [each.stored for each in fused.groups()]
    if not with_head:
        groups = [group for group in groups if group[0] not in model.head_values]
    strides = map(stride_of, [fused.from_host, *groups])
    return max(4 * max(strides), history_entry_bytes(model))
