"""Writes the files of rwkv7.c."""

import struct
from collections.abc import Mapping, Sequence

from rwkv_web.formats.readers.rwkv7c import HEADER, MAGIC, Header
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.safetensors import slices_of
from rwkv_web.sources.sinks import Sink


async def write_rwkv7c(
    sink: Sink, tensors: Mapping[str, Tensor], header: Header | None = None
) -> None:
    """Writes a model in the order of `layout` or, with no header, its `.extra` file."""
    if header is not None:
        await sink.write(HEADER.pack(MAGIC, *header))
    for tensor in tensors.values():
        async for data in slices_of(tensor):
            await sink.write(data.tobytes())


def tokenizer_file(token_bytes: Sequence[bytes]) -> bytes:
    """A vocabulary file: a count, then each token's score (its length), length and bytes."""
    entries = (struct.pack("<II", len(data), len(data)) + data for data in token_bytes)
    return struct.pack("<I", len(token_bytes)) + b"".join(entries)
