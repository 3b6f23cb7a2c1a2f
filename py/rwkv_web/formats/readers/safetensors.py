"""The reader of safetensors: a length, a JSON table of tensors, then their bytes."""

from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import SCALAR_TYPES
from rwkv_web.formats.limits import (
    are_counts,
    check_count,
    check_header_size,
    checked_tensor,
    damaged,
)
from rwkv_web.formats.tensor import Tensor
from rwkv_web.safe_json import TooDeepError, parse_json
from rwkv_web.sources import Source

_LENGTH_BYTES = 8


async def read(source: Source) -> Container:
    header, data_start = await _read_header(source)
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged(source, "its metadata is not a table of strings")
    check_count(source, len(header))
    tensors = {name: _tensor(source, name, entry, data_start) for name, entry in header.items()}
    _check_overlaps(source, header)
    return Container("safetensors", [source], tensors, metadata)


async def _read_header(source: Source) -> tuple[dict[str, Any], int]:
    """The JSON table, and the offset from which its tensors' offsets count."""
    length = int.from_bytes((await source.read(0, _LENGTH_BYTES)).tobytes(), "little")
    check_header_size(source, length)
    data_start = _LENGTH_BYTES + length
    if data_start > source.size:
        raise damaged(
            source,
            f"it is cut off, or its header length of {length:,} bytes is impossible, for the "
            f"whole file has {source.size:,}",
        )
    text = (await source.read(_LENGTH_BYTES, length)).tobytes()
    try:
        header = parse_json(text)
    except TooDeepError as error:
        raise damaged(source, f"its safetensors header is not valid JSON, for {error}") from None
    except ValueError:
        raise damaged(source, "its safetensors header is not valid JSON") from None
    if not isinstance(header, dict):
        raise damaged(source, "its safetensors header is not a table")
    return header, data_start


def _check_overlaps(source: Source, entries: dict[str, Any]) -> None:
    ranges = sorted((entry["data_offsets"], name) for name, entry in entries.items())
    used_up_to = 0
    for (start, stop), name in ranges:
        if start < used_up_to and start < stop:
            raise damaged(source, f"the offset of tensor {name!r:.100} lies inside another tensor")
        used_up_to = max(used_up_to, stop)


def _tensor(source: Source, name: str, entry: object, data_start: int) -> Tensor:
    match entry:
        case {"dtype": str(kind), "shape": shape, "data_offsets": [start, stop]}:
            if kind not in SCALAR_TYPES:
                raise FileError(
                    f"{source.name} stores tensor {name!r:.100} as {kind!r:.20}, a type that is "
                    "not supported. Use an F32, F16 or BF16 copy of the model."
                )
            if not are_counts([start, stop]):
                raise damaged(source, f"tensor {name!r:.100} has an impossible offset")
            tensor = checked_tensor(source, name, data_start + start, shape, SCALAR_TYPES[kind])
            if tensor.nbytes != stop - start:
                raise damaged(source, f"the offsets of tensor {name!r:.100} do not fit its shape")
            return tensor
    raise damaged(source, f"the entry for tensor {name!r:.100} lacks a type, a shape or offsets")
