"""Tells sets of weights apart without reading them whole."""

import asyncio
import hashlib
from collections.abc import Iterable

from rwkv_web.formats.tensor import Tensor

WHOLE_BYTES = 64 << 10
AT_ONCE = 16  # reads in flight, for a file on a server


async def fingerprint(tensors: Iterable[Tensor], *more: object) -> str:
    """A hash of every small tensor, the middle row of every large one, and the repr of `more`.

    Training changes every row of a matrix that it changes at all.
    """
    digest, listed = hashlib.sha256(repr(more).encode()), list(tensors)
    for start in range(0, len(listed), AT_ONCE):
        for sample in await asyncio.gather(*map(_sample, listed[start : start + AT_ONCE])):
            digest.update(sample)
    return digest.hexdigest()[:32]


async def _sample(tensor: Tensor) -> bytes:
    middle = tensor.shape[0] // 2
    rows = tensor.read() if tensor.nbytes <= WHOLE_BYTES else tensor.read(middle, middle + 1)
    return repr((tensor.shape, tensor.dtype.name)).encode() + (await rows).tobytes()
