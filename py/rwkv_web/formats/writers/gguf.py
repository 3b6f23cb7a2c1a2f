"""Writes GGUF, version 3, front to back."""

import struct
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rwkv_web.formats.readers.gguf import ARRAY, DEFAULT_ALIGNMENT, STRING, TENSOR_TYPES
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.safetensors import slices_of
from rwkv_web.sources.sinks import Sink

# As the reader gives them. An int is written as u32 and a float as f32.
Value = str | int | float | list[bytes] | NDArray[np.int32]

# The ids of the types of a key's value.
_U32 = 4
_I32 = 5
_F32 = 6
_TYPE_IDS = {dtype: number for number, dtype in TENSOR_TYPES.items()}


async def write_gguf(
    sink: Sink, tensors: Mapping[str, Tensor], fields: Mapping[str, Value]
) -> None:
    """Writes the keys in `fields`, the table of tensors, and then each tensor's data."""
    header = bytearray(struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(fields)))
    for key, value in fields.items():
        header += _string(key.encode()) + _value(value)
    offset = 0
    for name, tensor in tensors.items():
        entry = (tensor.ndim, *reversed(tensor.shape), _TYPE_IDS[tensor.dtype], offset)
        header += _string(name.encode()) + struct.pack(f"<I{tensor.ndim}QIQ", *entry)
        offset += tensor.nbytes + len(_padding(tensor.nbytes))
    await sink.write(bytes(header) + _padding(len(header)))
    for tensor in tensors.values():
        async for data in slices_of(tensor):
            await sink.write(data.tobytes())
        padding = _padding(tensor.nbytes)
        if padding:
            await sink.write(padding)


def _padding(size: int) -> bytes:
    return bytes(-size % DEFAULT_ALIGNMENT)


def _string(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def _value(value: Value) -> bytes:
    """A key's type id and its value."""
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value.encode(errors="backslashreplace"))
    if isinstance(value, int):
        return struct.pack("<II", _U32, value)
    if isinstance(value, float):
        return struct.pack("<If", _F32, value)
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(_string, value))
    return struct.pack("<IIQ", ARRAY, _I32, len(value)) + value.astype("<i4").tobytes()
