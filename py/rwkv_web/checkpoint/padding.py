"""Finds the zero rows that pad a head. Their logit is 0, not -inf, so they must be cut off."""

import numpy as np
from numpy.typing import NDArray

from rwkv_web.formats.tensor import Tensor

PROBE_BYTES = 128 << 10


async def true_rows(head: Tensor) -> int:
    """How many rows come before the padding. A head with none costs one row to check."""
    rows = head.shape[0]
    if (await _used(head, rows - 1, rows)).size:
        return rows
    # RWKV-TTS pads with 200 MB of zeros, so bisect. Each probe is a run of rows, lest one zero
    # row among the real ones be taken for padding.
    run = max(PROBE_BYTES * rows // head.nbytes, 16)
    low, high = 0, rows  # the last real row lies in low..high
    while high - low > run:
        middle = (low + high) // 2
        if (await _used(head, middle, middle + run)).size:
            low = middle
        else:
            high = middle
    used = await _used(head, low, high)
    return int(used[-1]) + 1 if used.size else rows


async def _used(head: Tensor, start: int, stop: int) -> NDArray[np.intp]:
    """The rows in start..stop that are not all zero."""
    return start + np.flatnonzero((await head.floats(start, stop) != 0).any(axis=1))
