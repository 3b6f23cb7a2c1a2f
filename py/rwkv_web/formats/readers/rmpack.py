"""The reader of rwkv-mobile's `.rmpack`: a JSON config, a table of named entries, then their data.

An entry has a size in bytes, and no type or shape. Only tuned states can be read, whose entries
are f16 [heads, head size, head size]. Models that are compiled for an NPU use this container too.
"""

from typing import Any, NamedTuple

from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import F16
from rwkv_web.formats.limits import check_count, checked_tensor, damaged, listed_twice
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.notices import some_of
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import Source


class _Entry(NamedTuple):
    """A part of the file, as its header lists it."""

    name: str
    size: int
    offset: int


async def read(source: Source) -> Container:
    """The tensors of a tuned state. `fields` is the file's config."""
    config, entries = await HeaderFile(source).parse(_read_header)
    if not any(entry.name.endswith(".time_state") for entry in entries):
        seen = some_of(entry.name for entry in entries) or "nothing"
        raise FileError(
            f"{source.name} is an rmpack of rwkv-mobile that holds no tuned state, but {seen}. A "
            "model in this container is compiled for a phone's NPU, and cannot run here. Use the "
            "model's .pth or GGUF.",
            reason="not-rwkv",
            file=source.name,
            seen=seen,
        )
    tensors: dict[str, Tensor] = {}
    for entry in entries:
        if entry.name in tensors:
            raise listed_twice(source, entry.name)
        shape = _state_shape(source, entry, config.get("hidden_size"))
        tensors[entry.name] = checked_tensor(source, entry.name, entry.offset, shape, F16)
    return Container("rmpack", [source], tensors, fields=config)


def _read_header(file: HeaderFile) -> tuple[dict[str, Any], list[_Entry]]:
    (config_size,) = file.unpack("<8xI")
    config_bytes = file.read(config_size)
    try:
        config = parse_json(config_bytes)
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise damaged(file.source, "its config is not a valid JSON object")

    (count,) = file.unpack("<I")
    check_count(file.source, count)
    entries = []
    for _ in range(count):
        (name_size,) = file.unpack("<I")
        name = file.text(name_size)
        size, offset = file.unpack("<QQ")
        entries.append(_Entry(name, size, offset))
    return config, entries


def _state_shape(source: Source, entry: _Entry, width: object) -> Shape:
    """[heads, head size, head size], given that heads × head size is the model's width."""
    if type(width) is not int or width <= 0:
        raise damaged(source, "its config has no usable hidden_size")
    head_size, remainder = divmod(entry.size, width * F16.block_bytes)
    if remainder or head_size == 0 or width % head_size:
        raise damaged(
            source,
            f"entry {entry.name!r:.100} has {entry.size:,} bytes, which is not an f16 state of "
            f"width {width:,}",
        )
    return width // head_size, head_size, head_size
