"""Opens a saved model: safetensors whose matrices are as a back end holds them.

`docs/adapters.md` describes the format, and `models/saving.py` writes it.
"""

from dataclasses import replace

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, Tensor
from rwkv_web.formats.dtypes import WEIGHT_TYPES
from rwkv_web.formats.limits import are_counts, damaged
from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import Source

KEY = "rwkv_web.saved_model"  # in the metadata
FORMAT_VERSION = 1
DIALECT = "rwkv-web"
VOCABULARY = "rwkv_web.vocabulary"  # a vocabulary file, as a tensor of bytes
STATE_PREFIX = "rwkv_web.state."  # parts of the initial state that `time_state` cannot hold

_MAX_SCALE = 2.0**127  # the largest power of two in f32
_TYPES = WEIGHT_TYPES | {dtype.name: dtype for dtype in QUANTS.values()}


class _EmbeddedFile(Source):
    """A file whose bytes are a tensor of the saved model."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        super().__init__(name, tensor.nbytes)
        self._tensor = tensor

    async def _read(self, offset: int, size: int) -> Bytes:
        return (await self._tensor.read(offset, offset + size)).reshape(-1)


def unpack(container: Container) -> tuple[Container, Source | None]:
    """The container with canonical tensors, and the vocabulary file inside it, if it has one."""
    file = container.files[0]
    tensors = dict(container.tensors)
    try:
        header = parse_json(container.metadata[KEY])
        if header["version"] != FORMAT_VERSION:
            raise FileError(
                f"{file.name} is a saved model of format version {header['version']!r:.20}, and "
                f"this rwkv-web reads version {FORMAT_VERSION}. Update rwkv-web."
            )
        for name, entry in header["matrices"].items():
            tensors[name] = _unpack_matrix(tensors[name], **entry)
        vocabulary = None
        if VOCABULARY in tensors:
            vocabulary = _unpack_file(tensors.pop(VOCABULARY), str(header["vocabulary"])[:200])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        raise damaged(file, f"its {KEY} metadata does not describe its tensors") from None
    return replace(container, tensors=tensors), vocabulary


def _unpack_file(stored: Tensor, name: str) -> Source:
    if stored.dtype.name != "U8" or stored.ndim != 1:
        raise ValueError("a file is a vector of bytes")
    return _EmbeddedFile(name, stored)


def _unpack_matrix(
    stored: Tensor, type: str, shape: list[int], transposed: bool = False, scale: float = 1
) -> Tensor:
    """The matrix that an entry of `matrices` describes. The arguments are that entry's keys."""
    dtype = _TYPES[type]
    if not are_counts(shape) or len(shape) < 2 or 0 in shape or not 0 < scale < _MAX_SCALE:
        raise ValueError("the shape or the scale is impossible")
    if dtype.block > 1:  # safetensors has no such types, so the blocks are stored as bytes
        stored = stored.reshape(-1).view(dtype, tuple(shape))
    if stored.dtype != dtype or stored.shape != tuple(shape):
        raise ValueError("the tensor is not as described")
    stored = stored.scaled(scale)
    return stored.T if transposed else stored
