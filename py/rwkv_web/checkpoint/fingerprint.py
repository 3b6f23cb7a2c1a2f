"""Tells sets of weights apart by every byte, summed as a back end reads them.

A fingerprint is `SAMPLE-WHOLE`. The first part hashes the small tensors and the middle row of the
others. The first release had only that part, and the states that it stored are known by it.
"""

import asyncio
import hashlib
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import MemorySource

SMALL_BYTES = 64 << 10
SLICE_BYTES = 8 << 20
# RWKV-7a's tables are read a row at a time. Past this size each, only their sample counts.
TABLE_BYTES = 8 << 20
AT_ONCE = 4  # reads in flight, for a file on a server


class Fingerprinter:
    """Load from `checkpoint`, which is the given one with its reads watched, then call `of`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tallies = {name: _Tally(tensor) for name, tensor in checkpoint.tensors.items()}
        watched = {name: tally.watched() for name, tally in self._tallies.items()}
        self.checkpoint = replace(checkpoint, tensors=watched)
        self._base: tuple[str, str] | None = None

    async def of(self, *more: object) -> str:
        """Of the weights and the repr of `more`. The first call reads what has not been read."""
        self._base = self._base or await self._finish()
        return "-".join(_hash(repr((part, *more)).encode()) for part in self._base)

    async def _finish(self) -> tuple[str, str]:
        tallies = list(self._tallies.items())
        for start in range(0, len(tallies), AT_ONCE):
            await asyncio.gather(
                *(
                    tally.finish(name.endswith(".s_emb.weight") and tally.nbytes > TABLE_BYTES)
                    for name, tally in tallies[start : start + AT_ONCE]
                )
            )
        samples = [b"()", *(tally.sample for _, tally in tallies)]
        whole = _hash(*samples, *(tally.sums.tobytes() for _, tally in tallies))
        for _, tally in tallies:
            tally.sample = b""
        return _hash(*samples), whole


def sampled_part(fingerprint: str) -> str:
    return fingerprint.partition("-")[0]


class _Tally:
    """A sum for each row of a tensor, so that slices may come in any size and order."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.nbytes = tensor, tensor.nbytes
        self._rows = 1 if self.nbytes <= SMALL_BYTES else tensor.shape[0]  # a small one is one row
        self._unread = np.ones(self._rows, bool)
        self._finished = False
        self.sums = np.zeros(self._rows, "<u8")
        self.sample = b""

    def watched(self) -> Tensor:
        tensor = self._tensor
        if not tensor.is_transpose:
            return tensor.observed(self._note)
        stored = tensor.T  # which is how a back end asks for it

        async def note_turned(first: int, last: int, data: Bytes) -> None:
            if last - first == stored.size and not self._finished and self._unread.any():
                held = Tensor.stored(MemorySource(data.data), 0, stored.shape, stored.dtype)
                await self._note(0, last, (await held.T.read()).reshape(-1))

        return stored.observed(note_turned).T

    async def finish(self, sample_only: bool) -> None:
        middle = self._rows // 2
        if sample_only:
            self._add(middle, await self._tensor.read(middle, middle + 1))
        step = max(1, SLICE_BYTES * self._rows // self.nbytes)
        while not sample_only and self._unread.any():
            start = int(self._unread.argmax())
            stop = start + int(np.flatnonzero(self._unread[start : start + step])[-1]) + 1
            data = await (self._tensor.read(start, stop) if self._rows > 1 else self._tensor.read())
            self._add(start, data.reshape(stop - start, -1))
        if sample_only:
            self.sums[:] = 0
        self._finished = True

    async def _note(self, first: int, last: int, data: Bytes) -> None:
        if self._finished or first == last:
            return
        row, row_bytes = self._tensor.size // self._rows, self.nbytes // self._rows
        start, stop = -(-first // row), last // row
        if self._unread[start:stop].any():
            skipped = (start * row - first) * row_bytes // row
            self._add(start, data[skipped:][: (stop - start) * row_bytes].reshape(-1, row_bytes))

    def _add(self, start: int, rows: Bytes) -> None:
        stop, middle = start + len(rows), self._rows // 2
        if start <= middle < stop:
            described = repr((self._tensor.shape, self._tensor.dtype.name)).encode()
            self.sample = described + rows[middle - start].tobytes()
        if self._rows > 1:
            if spare := -rows.shape[1] % 8:
                rows = np.pad(rows, [(0, 0), (0, spare)])
            words = np.ascontiguousarray(rows).view("<u8")
            self.sums[start:stop] = words @ _multipliers(words.shape[1])
        self._unread[start:stop] = False


@cache
def _multipliers(count: int) -> NDArray[np.uint64]:
    """Odd, so that no change to one word keeps the sum. SHA-256 itself would slow a load."""
    words: NDArray[np.uint64] = np.frombuffer(hashlib.shake_128().digest(8 * count), "<u8")
    return words | np.ones(count, np.uint64)


def _hash(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
