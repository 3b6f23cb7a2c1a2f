"""Examples and pairs as the model gets them: token ids, and which of those are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int] | NDArray[Any]


@dataclass(frozen=True, eq=False)
class Example:
    """A sequence of tokens. A scored one is predicted from all those before it."""

    tokens: NDArray[np.uint32]
    scored: NDArray[np.bool_]  # one for each token. The first is never predicted.

    @classmethod
    def whole(cls, tokens: Tokens) -> "Example":
        """An example in which every token but the first is scored."""
        return cls(np.asarray(tokens, np.uint32), np.arange(len(tokens)) > 0)

    @classmethod
    def after(cls, prompt: Tokens, reply: Tokens) -> "Example":
        """An example in which a prompt is read, and every token of its reply is scored."""
        tokens = np.concatenate([np.asarray(prompt, np.uint32), np.asarray(reply, np.uint32)])
        return cls(tokens, np.arange(len(tokens)) >= len(prompt))

    @property
    def sides(self) -> tuple["Example", ...]:
        """The sequences that it consists of. A pair has two."""
        return (self,)

    @property
    def prompt(self) -> NDArray[np.uint32]:
        """The tokens before the first that is scored."""
        return self.tokens[: self.scored.argmax()]

    @property
    def targets(self) -> int:
        """How many tokens are predicted."""
        return int(np.count_nonzero(self.scored[1:]))

    @property
    def inputs(self) -> int:
        """How many tokens the model must read: all before the last that is scored."""
        return int(np.flatnonzero(self.scored).max(initial=0))

    def slice(self, start: int, stop: int | None = None) -> "Example":
        """The tokens from `start` up to `stop`, as an example of their own."""
        return Example(self.tokens[start:stop], self.scored[start:stop])


@dataclass(frozen=True, eq=False)
class Pair:
    """A reply to prefer and a reply to avoid, each as an example that begins with their prompt."""

    chosen: Example
    rejected: Example

    @property
    def sides(self) -> tuple[Example, ...]:
        return self.chosen, self.rejected

    @property
    def is_tie(self) -> bool:
        """Whether the two sides are the same, so that there is nothing to learn."""
        return np.array_equal(self.chosen.tokens, self.rejected.tokens)

    @cached_property
    def shared_inputs(self) -> int:
        """How many tokens need only be read once, since both sides begin with them.

        That includes any common start of the replies, whose probability cancels out of a margin.
        Each side keeps at least one token to score.
        """
        chosen, rejected = self.sides
        limit = min(chosen.inputs, rejected.inputs)
        same_tokens = common_length(chosen.tokens[:limit], rejected.tokens[:limit])
        return max(min(same_tokens, common_length(chosen.scored, rejected.scored)) - 1, 0)

    @property
    def shared(self) -> Example:
        """The common start, with nothing scored. Its last token is the first of each branch."""
        tokens = self.chosen.tokens[: self.shared_inputs + 1]
        return Example(tokens, np.zeros(len(tokens), bool))

    @property
    def branches(self) -> list[Example]:
        """What is left of the chosen side and of the rejected one, after the common start."""
        return [side.slice(self.shared_inputs) for side in self.sides]

    @property
    def targets(self) -> int:
        """How many tokens are scored in the two sides. Zero if they cannot be compared."""
        if self.is_tie or not all(side.targets for side in self.sides):
            return 0
        return self.chosen.targets + self.rejected.targets

    @property
    def inputs(self) -> int:
        """How many tokens the model must read for both sides."""
        return self.chosen.inputs + self.rejected.inputs - self.shared_inputs


Sample = Example | Pair  # what a row becomes


def common_length(first: Tokens, second: Tokens) -> int:
    """How many items two sequences have in common at their start."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differences[0]) if len(differences) else length
