"""How long a grammar's mask has held steady, which tells whether drafts under it will stand."""

import numpy as np
from numpy.typing import NDArray

# A mask counts as the same while fewer than this share of its tokens come or go. A limit on a
# string's length, for one, takes away a few long tokens at a time.
MAX_STEADY_CHANGE = 0.125


class MaskHistory:
    """The masks that have been in force in one sequence, at the start of each step or burst."""

    def __init__(self) -> None:
        self.steady_tokens = 0  # written since the mask last changed by much
        self._allowed: NDArray[np.bool_] | None = None
        self._steady_since = 0  # a position in the sequence

    def add(self, allowed: NDArray[np.bool_], position: int) -> bool:
        """Note the mask in force at a position, and return whether it differs from the last."""
        if self._allowed is None:
            changed = len(allowed)
        else:
            changed = int(np.count_nonzero(allowed != self._allowed))
        if changed > MAX_STEADY_CHANGE * np.count_nonzero(allowed):
            self._steady_since = position
        self.steady_tokens = position - self._steady_since
        self._allowed = allowed
        return changed > 0
