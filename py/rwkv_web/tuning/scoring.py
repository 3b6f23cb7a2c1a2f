"""The loss of each token of a text of any length. The logits stay on the back end."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

import numpy as np

from rwkv_web.runtime import Runner, Sequence, State
from rwkv_web.runtime.jobs import require_finite
from rwkv_web.tuning.backward import plan_of
from rwkv_web.tuning.derivatives import cross_entropy
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.passes import Passes, Scores

HOOKED_TOKENS = 32


class Scorer(Protocol):
    def __call__(self, example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        """A `continued` example starts with the last scored token of the one before."""


@asynccontextmanager
async def scorer(runner: Runner, state: State | None = None) -> AsyncIterator[Scorer]:
    """Making one takes a moment, so let it serve many examples, one at a time."""
    start = runner.checked(state) or runner.initial_state
    sequence: Sequence

    async def on_back_end(example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        async for scores in passes.scores(example, None if continued else start.arrays):
            require_finite(scores.losses)
            yield scores

    async def through_hooks(example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        """Only the back end's own steps run hooks, so the logits come to the host."""
        nonlocal sequence
        if not continued:
            await opened.aclose()
            sequence = await opened.enter_async_context(runner.sequence(start))
        for first in range(0, inputs := example.inputs, HOOKED_TOKENS):
            end = min(first + HOOKED_TOKENS, inputs)
            logits = (await sequence.run(example.tokens[first:end], every_token=True))["logits"]
            if len(rows := np.flatnonzero(example.scored[first + 1 : end + 1])):
                at = first + 1 + rows
                losses, best = cross_entropy.reference(logits[rows], example.tokens[at, None]).T
                yield Scores(at, losses, best.astype(np.uint32))

    async with AsyncExitStack() as opened:
        if runner.hooks:
            yield through_hooks
        else:
            passes = await opened.enter_async_context(
                Passes(runner, plan_of(runner.model)).opened()
            )
            yield on_back_end
