"""The reader of what `torch.save` writes: a zip of one pickle and an entry for each storage."""

import struct
import zipfile
from dataclasses import replace
from typing import IO, cast

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import check_header_size, damaged
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.readers.torch.storages import FileRange, big_endian_error, container_of
from rwkv_web.formats.readers.torch.unpickler import Unpickler
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import Source

# A JSON table of strings, like safetensors' metadata. As an entry of the archive, which
# `torch.load` passes over, it adds no key to the state dict for other programs to trip on.
METADATA_ENTRY = "rwkv_web.metadata.json"

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra length


class _ZipEntry(FileRange):
    """The data of one entry of the zip.

    Its local header is read on first use, so that opening a URL costs no request for each tensor.
    """

    def __init__(self, source: Source, entry: zipfile.ZipInfo) -> None:
        if entry.compress_type != zipfile.ZIP_STORED:
            raise FileError(
                f"{source.name} was compressed after it was saved, so it cannot be read in "
                "slices. Use the original file, or load it in PyTorch and save it again."
            )
        if not 0 <= entry.header_offset <= source.size - entry.file_size - _LOCAL_HEADER.size:
            raise damaged(source, f"entry {entry.filename!r:.100} has an impossible offset or size")
        super().__init__(source, entry.header_offset, entry.file_size)
        self._header_size: int | None = None

    async def _read(self, offset: int, size: int) -> Bytes:
        if self._header_size is None:
            header = await self._source.read(self._start, _LOCAL_HEADER.size)
            signature, name_size, extra_size = _LOCAL_HEADER.unpack(header.tobytes())
            if signature != b"PK\3\4":
                raise damaged(self, f"there is no zip entry at offset {self._start:,}")
            self._header_size = _LOCAL_HEADER.size + name_size + extra_size
        return await super()._read(self._header_size + offset, size)


async def read(source: Source) -> Container:
    entries = await HeaderFile(source).parse(_read_directory, at=source.size)
    pickles = [name for name in entries if name.partition("/")[2] == "data.pkl"]
    if not pickles:
        raise FileError(
            f"{source.name} is a zip archive but not a PyTorch checkpoint. If it holds a model, "
            "unpack it and open that.",
            reason="unknown-format",
            file=source.name,
        )
    folder = pickles[0].removesuffix("data.pkl")
    byte_order = entries.get(folder + "byteorder")  # it says "little" or "big": the size tells
    if byte_order is not None and byte_order.file_size == len("big"):
        raise big_endian_error(source)

    def read_pickle(file: HeaderFile) -> Container:
        with Unpickler(file) as unpickler:
            saved = unpickler.load()
            storages = {}
            for key in unpickler.storages:
                entry = entries.get(f"{folder}data/{key}")
                if entry is not None:
                    storages[key] = _ZipEntry(source, entry)
            return container_of(source, "torch", unpickler, saved, storages)

    container = await HeaderFile(_ZipEntry(source, entries[pickles[0]])).parse(read_pickle)
    metadata_entry = entries.get(folder + METADATA_ENTRY)
    if metadata_entry is None:
        return container
    return replace(container, metadata=await _read_metadata(_ZipEntry(source, metadata_entry)))


async def _read_metadata(entry: Source) -> dict[str, str]:
    check_header_size(entry, entry.size)
    text = (await entry.read(0, entry.size)).tobytes()
    try:
        metadata = parse_json(text)
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged(entry, "its metadata is not a table of strings")
    return metadata


def _read_directory(file: HeaderFile) -> dict[str, zipfile.ZipInfo]:
    """The zip's entries by name, from the central directory at its end."""
    try:
        with zipfile.ZipFile(cast(IO[bytes], file)) as archive:
            return {entry.filename: entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error, Warning):
        raise FileError(
            f"{file.source.name} is cut off or damaged: the table of contents that ends a PyTorch "
            "file is missing or unreadable. Download or copy it again.",
            reason="damaged",
            file=file.source.name,
        ) from None
