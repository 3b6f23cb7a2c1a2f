"""The reader of llama.cpp's LLaMA files of March 2023: ggml, ggmf and ggjt version 1."""

import struct
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.formats.limits import check_count, checked_tensor, damaged, listed_twice
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source

UNVERSIONED = b"lmgg"  # the magic of ggml, which has no version field and no token scores
ALIGNED = b"tjgg"  # the magic of ggjt, which pads before each tensor's data
ALIGNMENT = 32
MAX_NAME_BYTES = 256
TENSORS_PER_LAYER = 9
SIZES = ("vocab_size", "dim", "multiple_of", "n_heads", "n_layers")

_RECORD = struct.Struct("<3i")  # rank, the name's length, type


def _levels(packed: Bytes) -> Floats:
    """The nibbles as floats. Unlike in later files, a byte holds two neighbouring values."""
    return np.stack([packed & 15, packed >> 4], axis=2).reshape(len(packed), -1).astype(np.float32)


def _q4_0(blocks: Bytes) -> Floats:
    """An f32 scale, then 16 bytes of nibbles."""
    values: Floats = blocks[:, :4].copy().view("<f4") * (_levels(blocks[:, 4:]) - 8)
    return values


def _q4_1(blocks: Bytes) -> Floats:
    """An f32 scale, an f32 offset, then 16 bytes of nibbles."""
    step, lowest = np.split(blocks[:, :8].copy().view("<f4"), 2, axis=1)
    values: Floats = step * _levels(blocks[:, 8:]) + lowest
    return values


TYPES = {0: F32, 1: F16, 2: DType("old Q4_0", 32, 20, _q4_0), 3: DType("old Q4_1", 32, 24, _q4_1)}


@dataclass(frozen=True)
class Part:
    """One file. A large model's files each hold a slice of every matrix."""

    sizes: dict[str, int]
    tokens: list[tuple[bytes, float]]  # with their scores
    tensors: dict[str, Tensor]


async def read(source: Source) -> Part:
    magic, sizes, tokens, position = await HeaderFile(source).parse(_header)
    tensors: dict[str, Tensor] = {}
    while position < source.size:
        rank, name_size, kind = _RECORD.unpack((await source.read(position, _RECORD.size)).data)
        if rank not in (1, 2) or not 0 < name_size <= MAX_NAME_BYTES:
            raise damaged(source, f"the record at byte {position:,} is impossible")
        rest = (await source.read(position + _RECORD.size, 4 * rank + name_size)).tobytes()
        shape = struct.unpack_from(f"<{rank}i", rest)[::-1]
        name = rest[4 * rank :].decode(errors="backslashreplace")
        if kind not in TYPES:
            raise FileError(
                f"{source.name} stores tensor {name!r:.100} as the unknown type {kind}. F32, F16, "
                "Q4_0 and Q4_1 can be converted."
            )
        if name in tensors:
            raise listed_twice(source, name)
        position += _RECORD.size + len(rest)
        if magic == ALIGNED:
            position += -position % ALIGNMENT
        tensors[name] = checked_tensor(source, name, position, shape, TYPES[kind])
        position += tensors[name].nbytes
        check_count(source, len(tensors))
    return Part(sizes, tokens, tensors)


def _header(file: HeaderFile) -> tuple[bytes, dict[str, int], list[tuple[bytes, float]], int]:
    """The magic, the model's sizes, its tokens, and the offset of the first tensor."""
    magic = file.read(4)
    version = 1 if magic == UNVERSIONED else file.unpack("<i")[0]
    if version != 1:
        raise FileError(
            f"{file.source.name} is {magic[::-1].decode()} version {version}, and only version 1 "
            "can be converted. Later versions lay their blocks out differently."
        )
    sizes = dict(zip(SIZES, file.unpack("<5i8x"), strict=True))
    if min(sizes.values()) <= 0 or sizes["dim"] % (2 * sizes["n_heads"]):
        raise damaged(file.source, "its header holds impossible sizes")
    check_count(file.source, TENSORS_PER_LAYER * sizes["n_layers"])
    tokens = []
    for _ in range(sizes["vocab_size"]):
        text = file.read(*file.unpack("<I"))
        score = 0.0 if magic == UNVERSIONED else file.unpack("<f")[0]
        tokens.append((text, score))
    return magic, sizes, tokens, file.tell()
