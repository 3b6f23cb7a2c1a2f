"""The reader of files from before PyTorch 1.6: five pickles, then the storages one by one."""

from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import damaged
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.readers.torch.storages import FileRange, big_endian_error, container_of
from rwkv_web.formats.readers.torch.unpickler import Unpickler
from rwkv_web.sources import Source

_COUNT_BYTES = 8  # each storage starts with its count of elements


async def read(source: Source) -> Container:
    return await HeaderFile(source).parse(_read_pickles)


def _read_pickles(file: HeaderFile) -> Container:
    source = file.source
    with Unpickler(file) as unpickler:
        unpickler.load()  # the magic number
        unpickler.load()  # the format's version
        system = unpickler.load()
        saved = unpickler.load()
        keys = unpickler.load()
        if isinstance(system, dict) and system.get("little_endian") is False:
            raise big_endian_error(source)
        storages = _locate_storages(source, file.tell(), keys, unpickler)
        return container_of(source, "torch-legacy", unpickler, saved, storages)


def _locate_storages(
    source: Source, position: int, keys: object, unpickler: Unpickler
) -> dict[str, Source]:
    """The bytes of each storage. They follow each other from `position` in the order of `keys`."""
    if not isinstance(keys, list):
        raise damaged(source, "its list of storages is missing")
    storages: dict[str, Source] = {}
    for key in keys:
        if not isinstance(key, str) or key not in unpickler.storages:
            if unpickler.unknown_global:  # a storage of an unknown type, and so of an unknown size
                raise unpickler.refusal(unpickler.unknown_global)
            raise damaged(source, "it lists a storage that no tensor uses")
        storage = unpickler.storages[key]
        size = storage.count * storage.dtype.block_bytes
        storages[key] = FileRange(source, position + _COUNT_BYTES, size)
        position += _COUNT_BYTES + size
    return storages
