"""Turns the tensors of a PyTorch file, zipped or legacy, into lazy `Tensor`s.

PyTorch saves a tensor as a view: an offset, a shape and strides into a flat array, its storage.
"""

from collections.abc import Mapping
from math import prod

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import check_count, checked_shape, damaged
from rwkv_web.formats.readers.torch.pickle_values import View
from rwkv_web.formats.readers.torch.state_dicts import find_state_dict, tensors_elsewhere
from rwkv_web.formats.readers.torch.unpickler import Unpickler
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source
from rwkv_web.sources.source import cut_off

MAX_REPEATED_VALUES = 1 << 20  # in a tensor that `expand` made larger than its storage


class FileRange(Source):
    """A range of a file's bytes, as a source. Messages about it name the whole file."""

    def __init__(self, source: Source, start: int, size: int) -> None:
        if start + size > source.size:
            raise cut_off(source, start + size)
        super().__init__(source.name, size)
        self._source = source
        self._start = start

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._source.read(self._start + offset, size)


def big_endian_error(source: Source) -> FileError:
    """The error for a file from a big-endian machine."""
    return FileError(f"{source.name} is big-endian. Save it again on a little-endian machine.")


def container_of(
    source: Source,
    format_name: str,
    unpickler: Unpickler,
    saved: object,
    storages: Mapping[str, Source],
) -> Container:
    """The weights in `saved`, which is what `torch.save` was given.

    `storages` has each storage's bytes, under the key by which views refer to it.
    """
    state_dict = find_state_dict(saved, unpickler)
    views = {name: value for name, value in state_dict.items() if isinstance(value, View)}
    check_count(source, len(views))
    tensors = {name: _tensor(source, name, view, storages) for name, view in views.items()}
    fields = {
        name: value for name, value in state_dict.items() if isinstance(value, str | int | float)
    }
    outside_state_dict = tensors_elsewhere(saved, state_dict)
    return Container(format_name, [source], tensors, fields=fields, elsewhere=outside_state_dict)


def _tensor(source: Source, name: str, view: View, storages: Mapping[str, Source]) -> Tensor:
    """The tensor that a view describes, if it lies inside its storage."""
    if view.storage.key not in storages:
        raise damaged(source, f"the data of tensor {name!r:.100} is missing")
    storage = storages[view.storage.key]
    stored_values = storage.size // view.dtype.block_bytes
    shape = checked_shape(source, name, view.shape)
    offset, strides = view.offset, view.strides
    if offset is None or strides is None or len(strides) != len(shape):
        raise damaged(source, f"tensor {name!r:.100} has an impossible offset or stride")

    extent = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    ends_outside = offset + extent >= stored_values
    repeats_too_much = prod(shape) > max(stored_values, MAX_REPEATED_VALUES)
    if prod(shape) > 0 and (ends_outside or repeats_too_much):
        raise damaged(source, f"the shape and offset of tensor {name!r:.100} run past its data")

    values = Tensor.stored(storage, 0, (stored_values,), view.dtype)
    is_transposed = len(shape) == 2 and strides == (1, shape[0])
    if is_transposed:
        # As the transpose of a contiguous matrix, it can be transposed back with no copy.
        return values.strided(offset, shape[::-1], strides[::-1]).T
    return values.strided(offset, shape, strides)
