"""Finds the zero rows that pad a head. Their logit is 0, not -inf, so they must be cut off."""

import numpy as np
from numpy.typing import NDArray

from rwkv_web.formats.tensor import Tensor

PROBE_BYTES = 128 << 10
MIN_PROBE_ROWS = 16


async def unpadded_rows(head: Tensor) -> int:
    """How many rows come before the padding. A head with none costs one row to check."""
    rows = head.shape[0]
    if (await _nonzero_rows(head, rows - 1, rows)).size:
        return rows
    # RWKV-TTS pads with 200 MB of zeros, so bisect. Each probe is many rows, so that one zero row
    # among the real ones is not taken for padding.
    probe_rows = max(PROBE_BYTES * rows // head.nbytes, MIN_PROBE_ROWS)
    low, high = 0, rows  # the last real row lies in low..high
    while high - low > probe_rows:
        middle = (low + high) // 2
        if (await _nonzero_rows(head, middle, middle + probe_rows)).size:
            low = middle
        else:
            high = middle
    nonzero = await _nonzero_rows(head, low, high)
    return int(nonzero[-1]) + 1 if nonzero.size else rows


async def _nonzero_rows(head: Tensor, start: int, stop: int) -> NDArray[np.intp]:
    """The indices of the rows in start..stop that are not all zero."""
    return start + np.flatnonzero((await head.floats(start, stop) != 0).any(axis=1))
