"""Writes safetensors front to back, holding one slice of one tensor at a time."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod

from rwkv_web.arrays import Bytes
from rwkv_web.formats.dtypes import SCALAR_TYPES, DType
from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.sources.sinks import Sink

SLICE_BYTES = 8 << 20

Written = Callable[[str, int, int], object]  # the tensor's name, bytes done, bytes in all


@dataclass(frozen=True)
class Streamed:
    """A tensor whose bytes can only be had once and in order, as from a GPU."""

    shape: Shape
    dtype: DType  # one of safetensors' own
    slices: Callable[[], AsyncIterator[Bytes]]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.block_bytes


async def slices_of(tensor: Tensor) -> AsyncIterator[Bytes]:
    """A tensor's stored bytes, a few rows at a time."""
    if tensor.ndim > 2 and tensor.size:  # a leading axis may be 1
        tensor = tensor.reshape(-1, tensor.shape[-1])
    rows = tensor.shape[0] if tensor.shape else 1
    count = max(1, SLICE_BYTES * rows // max(tensor.nbytes, 1))
    for start in range(0, rows, count):
        yield await tensor.read(start, start + count)


async def write_safetensors(
    sink: Sink,
    tensors: Mapping[str, Tensor | Streamed],
    metadata: Mapping[str, str] | None = None,
    progress: Written | None = None,
) -> int:
    """Writes the tensors and returns the file's size. Quantised or scaled ones become F32."""
    streams = {name: _streamed(tensor) for name, tensor in tensors.items()}
    # The format allows no gaps, so the widest types go first and every value is aligned.
    streams = dict(sorted(streams.items(), key=lambda item: -item[1].dtype.block_bytes))
    header = _header(streams, metadata)
    await sink.write(header)
    done = len(header)
    total = len(header) + sum(stream.nbytes for stream in streams.values())
    for name, stream in streams.items():
        end = done + stream.nbytes
        async for data in stream.slices():
            await sink.write(data.tobytes())
            done += data.nbytes
            if progress:
                progress(name, done, total)
        if done != end:
            raise ValueError(f"the slices of {name} do not add up to its {stream.nbytes} bytes")
    return total


def _streamed(tensor: Tensor | Streamed) -> Streamed:
    if isinstance(tensor, Streamed):
        return tensor
    if tensor.dtype.name not in SCALAR_TYPES or tensor.scale != 1:
        tensor = tensor.widened()
    return Streamed(tensor.shape, tensor.dtype, partial(slices_of, tensor))


def _header(streams: Mapping[str, Streamed], metadata: Mapping[str, str] | None) -> bytes:
    """The length of the JSON table, and the table padded to 8 bytes."""
    table: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    offset = 0
    for name, stream in streams.items():
        span = [offset, offset + stream.nbytes]
        table[name] = {"dtype": stream.dtype.name, "shape": stream.shape, "data_offsets": span}
        offset += stream.nbytes
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
