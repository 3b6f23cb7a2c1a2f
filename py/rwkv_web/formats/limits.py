"""Limits on what a header may claim, and the checks that every reader shares.

Each limit is far above any real checkpoint.
"""

from collections.abc import Sequence
from math import prod

from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.sources import Source

MAX_HEADER_BYTES = 16 << 20  # the largest real header, a GGUF's with its vocabulary, is near 2 MiB
MAX_TENSORS = 32_768  # a model of 61 layers has about 2,000
MAX_RANK = 8
MAX_VALUES = 1 << 40  # in one tensor
MAX_PICKLE_STEPS = 1_000_000  # a tensor takes about 30
MAX_TUPLE_DEPTH = 256


def damaged(source: Source, what: str) -> FileError:
    """The error for a file that breaks its own format. `what` says how."""
    return FileError(
        f"{source.name} is damaged: {what}. Download or copy it again.",
        reason="damaged",
        file=source.name,
    )


def listed_twice(source: Source, name: str) -> FileError:
    """The error for a header that has two tensors of one name."""
    return damaged(source, f"it lists tensor {name!r:.100} twice")


def check_header_size(source: Source, size: int) -> None:
    if size > MAX_HEADER_BYTES:
        raise damaged(
            source,
            f"a header length of {size:,} bytes is impossible, or over the limit of "
            f"{MAX_HEADER_BYTES >> 20} MiB",
        )


def check_count(source: Source, count: int) -> None:
    """Refuses a file that lists too many tensors."""
    if count > MAX_TENSORS:
        raise FileError(
            f"{source.name} lists {count:,} tensors, over the limit of {MAX_TENSORS:,}. "
            "It is damaged, or is not a model.",
            reason="damaged",
            file=source.name,
        )


def check_rank(source: Source, name: str, rank: int) -> None:
    """Refuses a tensor with too many axes."""
    if not 0 <= rank <= MAX_RANK:
        raise damaged(source, f"tensor {name!r:.100} has rank {rank}, and the limit is {MAX_RANK}")


def checked_shape(source: Source, name: str, shape: object) -> Shape:
    """A value from a header as a shape, if it is a possible one."""
    if isinstance(shape, list | tuple):
        check_rank(source, name, len(shape))
        # An empty axis must not hide a huge one.
        if are_counts(shape) and prod(max(size, 1) for size in shape) <= MAX_VALUES:
            return tuple(shape)
    raise damaged(source, f"tensor {name!r:.100} has an impossible shape")


def are_counts(values: Sequence[object]) -> bool:
    """Whether all are unsigned 64-bit integers. A bool or a float is not one."""
    return all(type(value) is int and 0 <= value < 1 << 64 for value in values)


def checked_tensor(source: Source, name: str, offset: int, shape: object, dtype: DType) -> Tensor:
    """The tensor that a header describes, if it lies inside the file."""
    sizes = checked_shape(source, name, shape)
    columns = sizes[-1] if sizes else 0
    if dtype.block > 1 and (columns == 0 or columns % dtype.block):
        raise damaged(source, f"the rows of tensor {name!r:.100} are not whole {dtype.name} blocks")
    end = offset + prod(sizes) // dtype.block * dtype.block_bytes
    if end > source.size:
        raise FileError(
            f"{source.name} is cut off, or holds an impossible offset: tensor {name!r:.100} runs "
            f"to byte {end:,} but the file has {source.size:,}. Download or copy it again.",
            reason="cut-off",
            file=source.name,
        )
    return Tensor.stored(source, offset, sizes, dtype)
