"""Finds the zero rows that pad a head. Their logit is 0, not -inf, so they must be cut off."""

import numpy as np

from rwkv_web.formats.tensor import Tensor

PROBE_BYTES = 128 << 10


async def true_rows(head: Tensor) -> int:
    """How many rows come before the padding. A head with none costs one row to check."""
    rows = head.shape[0]
    if (await head.floats(rows - 1)).any():
        return rows
    # RWKV-TTS pads with 200 MB of zeros, so bisect. Each probe is a run of rows, lest one zero
    # row among the real ones be taken for padding.
    run = max(PROBE_BYTES * rows // head.nbytes, 16)
    low, high = 0, rows  # the last real row lies in low..high
    while high - low > run:
        middle = (low + high) // 2
        if (await head.floats(middle, middle + run)).any():
            low = middle
        else:
            high = middle
    used = np.flatnonzero((await head.floats(low, high)).any(axis=1))
    return low + int(used[-1]) + 1 if used.size else rows
