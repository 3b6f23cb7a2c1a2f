"""An example as the model gets it: token ids, and which of them count towards the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Example:
    """A sequence of tokens. A scored one is predicted from all those before it."""

    tokens: NDArray[np.uint32]
    scored: NDArray[np.bool_]  # one for each token. The first is never predicted.

    @classmethod
    def whole(cls, tokens: Sequence[int] | NDArray[Any]) -> "Example":
        """An example in which every token but the first is scored."""
        return cls(np.asarray(tokens, np.uint32), np.arange(len(tokens)) > 0)

    @property
    def targets(self) -> int:
        """How many tokens are predicted."""
        return int(np.count_nonzero(self.scored[1:]))

    @property
    def inputs(self) -> int:
        """How many tokens the model must read: all before the last that is scored."""
        return int(np.flatnonzero(self.scored).max(initial=0))

    def slice(self, start: int, stop: int) -> "Example":
        """The tokens from `start` up to `stop`, as an example of their own."""
        return Example(self.tokens[start:stop], self.scored[start:stop])
