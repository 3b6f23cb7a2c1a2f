"""The reader of GGUF: typed keys, a table of tensors, then their aligned data."""

import struct
from typing import Any

import numpy as np

from rwkv_web.errors import FileError
from rwkv_web.formats import dtypes
from rwkv_web.formats.container import OWN_METADATA_PREFIX, Container
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.limits import (
    MAX_TENSORS,
    check_count,
    check_rank,
    checked_tensor,
    damaged,
    listed_twice,
)
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source

DEFAULT_ALIGNMENT = 32

TENSOR_TYPES = {
    0: dtypes.F32,
    1: dtypes.F16,
    2: dtypes.Q4_0,
    3: dtypes.Q4_1,
    6: dtypes.Q5_0,
    7: dtypes.Q5_1,
    8: dtypes.Q8_0,
    10: dtypes.Q2_K,
    11: dtypes.Q3_K,
    12: dtypes.Q4_K,
    13: dtypes.Q5_K,
    14: dtypes.Q6_K,
    20: dtypes.IQ4_NL,
    23: dtypes.IQ4_XS,
    28: dtypes.F64,
    30: dtypes.BF16,
    # Known by size alone, so that a refusal can name the type, or the architecture first.
    15: DType("Q8_K", 256, 292),
    16: DType("IQ2_XXS", 256, 66),
    17: DType("IQ2_XS", 256, 74),
    18: DType("IQ3_XXS", 256, 98),
    19: DType("IQ1_S", 256, 50),
    21: DType("IQ3_S", 256, 110),
    22: DType("IQ2_S", 256, 82),
    24: dtypes.SCALAR_TYPES["I8"],
    25: dtypes.SCALAR_TYPES["I16"],
    26: dtypes.SCALAR_TYPES["I32"],
    27: dtypes.SCALAR_TYPES["I64"],
    29: DType("IQ1_M", 256, 56),
    34: DType("TQ1_0", 256, 54),
    35: DType("TQ2_0", 256, 66),
    39: DType("MXFP4", 32, 17),
}

# The ids of the types that a key's value may have. Numbers are in the notation of `struct`.
STRING = 8
ARRAY = 9
NUMBERS = {
    0: "<B", 1: "<b", 2: "<H", 3: "<h", 4: "<I", 5: "<i", 6: "<f", 7: "<?",
    10: "<Q", 11: "<q", 12: "<d",
}  # fmt: skip

_LENGTH = struct.Struct("<Q")
# A token with its length, and its share of the arrays that follow the vocabulary.
_LIKELY_STRING_BYTES = 32
_MAX_LIKELY_BYTES = 4 << 20


async def read(source: Source) -> Container:
    """The tensors, with the keys as `fields`. An array is a NumPy array or a list of bytes."""
    return await HeaderFile(source).parse(_header)


def _header(file: HeaderFile) -> Container:
    source = file.source
    version, tensor_count, key_count = file.unpack("<4xIQQ")
    if version not in (2, 3):
        is_byte_swapped = version in (2 << 24, 3 << 24)
        found = "big-endian GGUF" if is_byte_swapped else f"GGUF version {version}"
        raise FileError(f"{source.name} is {found}. Use little-endian GGUF of version 2 or 3.")
    check_count(source, tensor_count)
    if key_count > MAX_TENSORS:
        raise damaged(source, f"it lists {key_count:,} keys, over the limit of {MAX_TENSORS:,}")

    fields = {_string(file): _value(file) for _ in range(key_count)}
    entries = [_entry(file) for _ in range(tensor_count)]
    alignment = fields.get("general.alignment", DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment <= 0:
        raise damaged(source, "its alignment is impossible")
    data_start = file.tell() + -file.tell() % alignment

    tensors: dict[str, Tensor] = {}
    for name, shape, kind, offset in entries:
        if kind not in TENSOR_TYPES:
            raise FileError(
                f"{source.name} stores tensor {name!r:.100} as the unknown type {kind}. It is "
                "damaged, or newer than this program: use an F16, Q8_0 or K-quant file."
            )
        if name in tensors:
            raise listed_twice(source, name)
        if offset % alignment:
            raise damaged(source, f"tensor {name!r:.100} has an impossible offset")
        tensors[name] = checked_tensor(source, name, data_start + offset, shape, TENSOR_TYPES[kind])
    metadata = {
        key: value
        for key, value in fields.items()
        if key.startswith(OWN_METADATA_PREFIX) and isinstance(value, str)
    }
    return Container("gguf", [source], tensors, metadata, fields)


def _entry(file: HeaderFile) -> tuple[str, tuple[int, ...], int, int]:
    """A tensor's name, shape, type id and offset."""
    name = _string(file)
    (rank,) = file.unpack("<I")
    check_rank(file.source, name, rank)
    shape = file.unpack(f"<{rank}Q")[::-1]
    kind, offset = file.unpack("<IQ")
    return name, shape, kind, offset


def _string(file: HeaderFile) -> str:
    return file.text(*file.unpack("<Q"))


def _value(file: HeaderFile) -> Any:
    (kind,) = file.unpack("<I")
    if kind == STRING:
        return _string(file)
    if kind in NUMBERS:
        return file.unpack(NUMBERS[kind])[0]
    if kind == ARRAY:
        kind, count = file.unpack("<IQ")
        if kind == STRING:
            return _strings(file, count)
        if kind in NUMBERS:
            return np.frombuffer(file.read(count * struct.calcsize(NUMBERS[kind])), NUMBERS[kind])
    raise damaged(file.source, f"a key has the impossible type {kind}")


def _strings(file: HeaderFile, count: int) -> list[bytes]:
    """An array of strings, left undecoded.

    A vocabulary has 65,536, so this slices the fetched bytes and does not call `read` for each.
    """
    data = file.ahead(min(count * _LIKELY_STRING_BYTES, _MAX_LIKELY_BYTES))
    strings = []
    end = 0
    for _ in range(count):
        start = end + _LENGTH.size
        if start > len(data):
            end = start
            break
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(data[start:end])
    file.read(end)  # if the loop ran out, this fetches more or says why it cannot
    return strings
