"""What a model is tuned and measured on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_LENGTH = 8192  # tokens in an example to tune on: a state is kept for each chunk of them


@dataclass(frozen=True, eq=False)
class Example:
    tokens: NDArray[np.uint32]
    scored: NDArray[np.bool_]  # whether each token is predicted from those before; never the first

    @classmethod
    def whole(cls, tokens: Sequence[int] | NDArray[Any]) -> "Example":
        return cls(np.asarray(tokens, np.uint32), np.arange(len(tokens)) > 0)

    @property
    def targets(self) -> int:
        return int(np.count_nonzero(self.scored[1:]))

    @property
    def inputs(self) -> int:
        """How many tokens must be read: all before the last that is scored."""
        return int(np.flatnonzero(self.scored).max(initial=0))
