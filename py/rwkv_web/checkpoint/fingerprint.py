"""A hash that tells sets of weights apart by every byte, computed while a back end reads them.

To callers a fingerprint is an opaque string. It must never change for the same weights, since
users' chat states and saved runs are stored under it. It is two hashes joined by a hyphen:

1. Of a sample: the small tensors, and the middle row of each other one.
2. Of the sample and of a checksum of every row.
"""

import asyncio
import hashlib
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import MemorySource

SMALL_BYTES = 64 << 10  # a tensor up to this size is sampled whole
SLICE_BYTES = 8 << 20
# RWKV-7a's tables are read a row at a time. Past this size each, only their sample counts.
TABLE_BYTES = 8 << 20
CONCURRENT_READS = 4  # for a file on a server

_WORD_BYTES = 8


class Fingerprinter:
    """Computes a checkpoint's fingerprint without reading its file a second time.

    Load the model from `self.checkpoint`, whose reads are observed, and then call `of`.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._hashers = {name: _TensorHasher(tensor) for name, tensor in checkpoint.tensors.items()}
        observed = {name: hasher.observed() for name, hasher in self._hashers.items()}
        self.checkpoint = replace(checkpoint, tensors=observed)
        self._weight_hashes: tuple[str, str] | None = None

    async def of(self, *more: object) -> str:
        """The fingerprint of the weights and of the repr of `more`.

        The first call reads whatever the load has not.
        """
        if self._weight_hashes is None:
            self._weight_hashes = await self._hash_weights()
        return "-".join(_hash(repr((part, *more)).encode()) for part in self._weight_hashes)

    async def _hash_weights(self) -> tuple[str, str]:
        names = list(self._hashers)
        summaries: list[_Summary] = []
        for start in range(0, len(names), CONCURRENT_READS):
            batch = names[start : start + CONCURRENT_READS]
            summaries += await asyncio.gather(*(self._summarise(name) for name in batch))
        for hasher in self._hashers.values():
            hasher.close()
        samples = [b"()"] + [summary.sample for summary in summaries]
        checksums = [summary.checksums for summary in summaries]
        return _hash(*samples), _hash(*samples, *checksums)

    async def _summarise(self, name: str) -> "_Summary":
        hasher = self._hashers[name]
        if name.endswith(".s_emb.weight") and hasher.nbytes > TABLE_BYTES:
            return await hasher.summarise_sample()
        return await hasher.summarise()


def sampled_part(fingerprint: str) -> str:
    """The first hash alone, under which the oldest chat states are stored."""
    return fingerprint.partition("-")[0]


class _Summary(NamedTuple):
    """What one tensor adds to the hashes."""

    sample: bytes
    checksums: bytes


class _TensorHasher:
    """A checksum for each row of a tensor, so that slices may come in any size and order."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.nbytes = tensor.nbytes
        self._rows = 1 if self.nbytes <= SMALL_BYTES else tensor.shape[0]  # a small one is one row
        self._middle_row = self._rows // 2
        self._unread = np.ones(self._rows, bool)
        self._checksums = np.zeros(self._rows, "<u8")
        self._sample = b""
        self._closed = False

    def observed(self) -> Tensor:
        """The tensor, with every read of it added to the checksums."""
        if not self._tensor.is_transpose:
            return self._tensor.observed(self._observe)
        stored = self._tensor.T  # which is how a back end asks for it

        async def observe_stored(first: int, last: int, data: Bytes) -> None:
            is_whole = last - first == stored.size
            if is_whole and not self._closed and self._unread.any():
                copy = Tensor.stored(MemorySource(data.data), 0, stored.shape, stored.dtype)
                await self._observe(0, last, (await copy.T.read()).reshape(-1))

        return stored.observed(observe_stored).T

    async def summarise(self) -> _Summary:
        """The sample and the checksums, after reading the rows that nobody has read."""
        if self._rows == 1 and self._unread[0]:
            self._add_rows(0, (await self._tensor.read()).reshape(1, -1))
        slice_rows = max(1, SLICE_BYTES * self._rows // self.nbytes)
        while self._unread.any():
            start = int(self._unread.argmax())
            unread_in_slice = np.flatnonzero(self._unread[start : start + slice_rows])
            stop = start + int(unread_in_slice[-1]) + 1
            self._add_rows(start, await self._tensor.read(start, stop))
        return _Summary(self._sample, self._checksums.tobytes())

    async def summarise_sample(self) -> _Summary:
        """The sample, with zeros for the checksums."""
        row = self._middle_row
        self._add_rows(row, await self._tensor.read(row, row + 1))
        return _Summary(self._sample, bytes(self._checksums.nbytes))

    def close(self) -> None:
        """Stops observing reads, and frees the sample."""
        self._closed = True
        self._sample = b""

    async def _observe(self, first: int, last: int, data: Bytes) -> None:
        """Adds the whole rows among the values first..last, whose bytes are `data`."""
        if self._closed or first == last:
            return
        row_size = self._tensor.size // self._rows
        row_bytes = self.nbytes // self._rows
        start = ceil(first / row_size)
        stop = last // row_size
        if self._unread[start:stop].any():
            skipped = (start * row_size - first) * row_bytes // row_size
            whole_rows = data[skipped : skipped + (stop - start) * row_bytes]
            self._add_rows(start, whole_rows.reshape(-1, row_bytes))

    def _add_rows(self, start: int, rows: Bytes) -> None:
        stop = start + len(rows)
        if start <= self._middle_row < stop:
            description = repr((self._tensor.shape, self._tensor.dtype.name)).encode()
            self._sample = description + rows[self._middle_row - start].tobytes()
        if self._rows > 1:
            self._checksums[start:stop] = _row_checksums(rows)
        self._unread[start:stop] = False


def _row_checksums(rows: Bytes) -> NDArray[np.uint64]:
    """A weighted sum of each row's 64-bit words. SHA-256 of every byte would slow a load."""
    padding = -rows.shape[1] % _WORD_BYTES
    if padding:
        rows = np.pad(rows, [(0, 0), (0, padding)])
    words = np.ascontiguousarray(rows).view("<u8")
    checksums: NDArray[np.uint64] = words @ _multipliers(words.shape[1])
    return checksums


@cache
def _multipliers(count: int) -> NDArray[np.uint64]:
    """Fixed pseudo-random numbers. They are odd, so that any change to one word changes the sum."""
    stream = hashlib.shake_128().digest(_WORD_BYTES * count)
    words: NDArray[np.uint64] = np.frombuffer(stream, "<u8")
    return words | np.ones(count, np.uint64)


def _hash(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
