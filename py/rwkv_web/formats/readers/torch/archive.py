"""PyTorch's files, in the zip form and the legacy one, without PyTorch."""

import struct
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import IO, cast

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import check_count, check_header_size, checked_shape, damaged
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.readers.torch.pickle_values import View
from rwkv_web.formats.readers.torch.state_dicts import tensors_elsewhere, weights_in
from rwkv_web.formats.readers.torch.unpickler import Unpickler
from rwkv_web.formats.tensor import Tensor
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import Source
from rwkv_web.sources.source import cut_off

MAX_REPEATED_VALUES = 1 << 20  # in a tensor that `expand` made larger than its storage
# A JSON table of strings, like safetensors' metadata. As an entry of the archive, which
# `torch.load` passes over, it adds no key to the state dict for other programs to trip on.
METADATA_ENTRY = "rwkv_web.metadata.json"

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, name length, extra length


class _Stretch(Source):
    """Part of a file. It goes by the file's name, which is the one that the user knows."""

    def __init__(self, source: Source, start: int, size: int) -> None:
        if start + size > source.size:
            raise cut_off(source, start + size)
        super().__init__(source.name, size)
        self._source = source
        self._start = start

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._source.read(self._start + offset, size)


class _ZipEntry(_Stretch):
    """The local header is read on first use, so opening a URL costs no request per tensor."""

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


async def read_zip(source: Source) -> Container:
    entries = await HeaderFile(source).parse(_zip_entries, at=source.size)
    pickles = [name for name in entries if name.partition("/")[2] == "data.pkl"]
    if not pickles:
        raise FileError(
            f"{source.name} is a zip archive but not a PyTorch checkpoint. If it holds a model, "
            "unpack it and open that."
        )
    folder = pickles[0].removesuffix("data.pkl")
    if (order := entries.get(folder + "byteorder")) and order.file_size == len("big"):
        raise _big_endian(source)

    def unpickle(file: HeaderFile) -> Container:
        with Unpickler(file) as unpickler:
            saved = unpickler.load()
            data = {
                key: _ZipEntry(source, entry)
                for key in unpickler.storages
                if (entry := entries.get(f"{folder}data/{key}"))
            }
            return replace(_container("torch", unpickler, saved, data), files=[source])

    container = await HeaderFile(_ZipEntry(source, entries[pickles[0]])).parse(unpickle)
    if stored := entries.get(folder + METADATA_ENTRY):
        container.metadata = await _read_metadata(_ZipEntry(source, stored))
    return container


async def _read_metadata(entry: Source) -> dict[str, str]:
    check_header_size(entry, entry.size)
    try:
        metadata = parse_json((await entry.read(0, entry.size)).tobytes())
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged(entry, "its metadata is not a table of strings")
    return metadata


def _zip_entries(file: HeaderFile) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(cast(IO[bytes], file)) as archive:
            return {entry.filename: entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error, Warning):
        raise FileError(
            f"{file.source.name} is cut off or damaged: the table of contents that ends a PyTorch "
            "file is missing or unreadable. Download or copy it again."
        ) from None


async def read_legacy(source: Source) -> Container:
    def unpickle(file: HeaderFile) -> Container:
        with Unpickler(file) as unpickler:
            return _legacy(file, unpickler)

    return await HeaderFile(source).parse(unpickle)


def _legacy(file: HeaderFile, unpickler: Unpickler) -> Container:
    """Five pickles, then each storage after its count of elements."""
    source = file.source
    _magic, _version, system, saved, keys = (unpickler.load() for _ in range(5))
    if isinstance(system, dict) and system.get("little_endian") is False:
        raise _big_endian(source)
    if not isinstance(keys, list):
        raise damaged(source, "its list of storages is missing")
    data, position = {}, file.tell()
    for key in keys:
        if not isinstance(key, str) or key not in unpickler.storages:
            if unpickler.asked:  # a storage of an unknown type, and so of an unknown size
                raise unpickler.refusal(unpickler.asked)
            raise damaged(source, "it lists a storage that no tensor uses")
        storage = unpickler.storages[key]
        data[key] = _Stretch(source, position + 8, storage.count * storage.dtype.block_bytes)
        position += 8 + data[key].size
    return _container("torch-legacy", unpickler, saved, data)


def _big_endian(source: Source) -> FileError:
    return FileError(f"{source.name} is big-endian. Save it again on a little-endian machine.")


def _container(
    form: str, unpickler: Unpickler, saved: object, data: Mapping[str, Source]
) -> Container:
    source, weights = unpickler.source, weights_in(saved, unpickler)
    views = {name: value for name, value in weights.items() if isinstance(value, View)}
    check_count(source, len(views))
    tensors = {name: _tensor(source, name, view, data) for name, view in views.items()}
    fields = {name: v for name, v in weights.items() if isinstance(v, str | int | float)}
    elsewhere = tensors_elsewhere(saved, weights)
    return Container(form, [source], tensors, fields=fields, elsewhere=elsewhere)


def _tensor(source: Source, name: str, view: View, data: Mapping[str, Source]) -> Tensor:
    if view.storage.key not in data:
        raise damaged(source, f"the data of tensor {name!r:.100} is missing")
    storage = data[view.storage.key]
    count = storage.size // view.dtype.block_bytes
    shape, offset, strides = checked_shape(source, name, view.shape), view.offset, view.strides
    if offset is None or strides is None or len(strides) != len(shape):
        raise damaged(source, f"tensor {name!r:.100} has an impossible offset or stride")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if prod(shape) and (last >= count or prod(shape) > max(count, MAX_REPEATED_VALUES)):
        raise damaged(source, f"the shape and offset of tensor {name!r:.100} run past its data")

    values = Tensor.stored(storage, 0, (count,), view.dtype)
    if len(shape) == 2 and strides == (1, shape[0]):  # as `.T`, so that a later `.T` is free
        return values.strided(offset, shape[::-1], strides[::-1]).T
    return values.strided(offset, shape, strides)
