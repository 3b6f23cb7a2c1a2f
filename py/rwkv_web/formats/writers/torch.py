"""Writes what `torch.save` would, without PyTorch and without holding a tensor whole."""

import json
import pickle
import struct
import zipfile
from collections.abc import AsyncIterator, Mapping
from typing import IO, cast

from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.readers.torch.pickle_values import TORCH_TYPES
from rwkv_web.formats.readers.torch.zipped import METADATA_ENTRY
from rwkv_web.formats.tensor import Tensor, row_major_strides
from rwkv_web.formats.writers.safetensors import slices_of
from rwkv_web.sources.sinks import Sink

ALIGNMENT = 64  # of each entry's data, for `torch.load(mmap=True)`

_LOCAL_HEADER_BYTES = 30 + 20  # with its zip64 sizes
_EXTRA = struct.Struct("<2sH")  # the id and the length of a zip's extra field
_PROTOCOL_2 = pickle.PROTO + b"\2"


def can_hold(dtype: DType) -> bool:
    """Whether PyTorch has a storage class for the type, which the writer needs."""
    return dtype.name in TORCH_TYPES and TORCH_TYPES[dtype.name][0].endswith("Storage")


async def write_torch(
    sink: Sink, tensors: Mapping[str, object], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a state dict. It may also hold text, bytes, numbers, lists, tuples and mappings."""
    storages: list[Tensor] = []
    pickled = _PROTOCOL_2 + _pickled(tensors, storages) + pickle.STOP
    entries: dict[str, bytes | Tensor] = {"data.pkl": pickled, "byteorder": b"little"}
    entries |= {f"data/{key}": tensor for key, tensor in enumerate(storages)}
    if metadata:
        entries[METADATA_ENTRY] = json.dumps(dict(metadata)).encode()
    entries["version"] = b"3\n"

    spool = _Spool()
    with zipfile.ZipFile(cast(IO[bytes], spool), "w") as archive:
        for name, content in entries.items():
            info = _aligned(f"archive/{name}", spool.position)
            with archive.open(info, "w", force_zip64=True) as entry:
                async for data in _slices(content):
                    entry.write(data)
                    await sink.write(spool.take())
    await sink.write(spool.take())


class _Spool:
    """Collects what `zipfile` writes, which cannot wait for a sink itself."""

    def __init__(self) -> None:
        self.position = 0
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._chunks.append(data)
        self.position += len(data)
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        """What has been written since the last call."""
        data = b"".join(self._chunks)
        self._chunks = []
        return data


def _aligned(name: str, position: int) -> zipfile.ZipInfo:
    """An entry that starts at `position`, padded so that its data is aligned."""
    info = zipfile.ZipInfo(name)
    info.create_system = 0  # the same bytes on every platform
    padding = -(position + _LOCAL_HEADER_BYTES + len(name) + _EXTRA.size) % ALIGNMENT
    info.extra = _EXTRA.pack(b"FB", padding) + bytes(padding)
    return info


async def _slices(content: bytes | Tensor) -> AsyncIterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        async for data in slices_of(content):
            yield data.tobytes()


def _pickled(value: object, storages: list[Tensor]) -> bytes:
    """The pickle instructions that build `value`. Each tensor is added to `storages`.

    `pickle` itself would have to import torch. These are all allowed under `weights_only`.
    """

    def marked(*items: object) -> bytes:
        return pickle.MARK + b"".join(_pickled(item, storages) for item in items)

    match value:
        case Tensor():
            return _tensor(value, storages)
        case Mapping():
            items = (part for pair in value.items() for part in pair)
            return pickle.EMPTY_DICT + marked(*items) + pickle.SETITEMS
        case list():
            return pickle.EMPTY_LIST + marked(*value) + pickle.APPENDS
        case tuple():
            return marked(*value) + pickle.TUPLE
        case bytes():
            return _call("_codecs.encode", marked(value.decode("latin1"), "latin1"))
        case str():
            text = value.encode(errors="surrogatepass")
            return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
        case bool():
            return pickle.NEWTRUE if value else pickle.NEWFALSE
        case int():
            return pickle.LONG1 + struct.pack("<Bq", 8, value)
        case float():
            return pickle.BINFLOAT + struct.pack(">d", value)
    raise TypeError(f"cannot pickle {type(value).__name__}")


def _tensor(tensor: Tensor, storages: list[Tensor]) -> bytes:
    """The instructions that rebuild a tensor from a storage of its own."""

    def each(*values: object) -> bytes:
        return b"".join(_pickled(value, storages) for value in values)

    kind = _global(TORCH_TYPES[tensor.dtype.name][0])
    storage = pickle.MARK + each("storage") + kind + each(str(len(storages)), "cpu", tensor.size)
    storages.append(tensor)
    strides = row_major_strides(tensor.shape)
    arguments = (
        (storage + pickle.TUPLE + pickle.BINPERSID)
        + each(0, tensor.shape, strides, False)  # the offset first, and `requires_grad` last
        + _call("collections.OrderedDict", pickle.MARK)  # no hooks
    )
    return _call("torch._utils._rebuild_tensor_v2", pickle.MARK + arguments)


def _call(function: str, marked_arguments: bytes) -> bytes:
    return _global(function) + marked_arguments + pickle.TUPLE + pickle.REDUCE


def _global(path: str) -> bytes:
    module, _, name = path.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
