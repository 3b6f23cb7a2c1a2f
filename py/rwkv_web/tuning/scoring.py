"""The loss of each scored token of an example of any length."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

import numpy as np

from rwkv_web.runtime import Runner, Sequence, State
from rwkv_web.runtime.jobs import require_finite
from rwkv_web.tuning.backward import plan_of
from rwkv_web.tuning.derivatives import cross_entropy
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.passes import Passes, Scores, open_passes

HOST_CHUNK_TOKENS = 32  # whose logits come to the host at once


class Scorer(Protocol):
    """Scores one example at a time."""

    def score(self, example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        """A `continued` example begins with the last token of the one before, and in its state."""


@asynccontextmanager
async def open_scorer(runner: Runner, state: State | None = None) -> AsyncIterator[Scorer]:
    """A scorer whose examples start from `state`. Opening takes a moment, so use it for many."""
    start = runner.checked(state) or runner.initial_state
    if runner.hooks:
        async with AsyncExitStack() as open_sequence:
            yield _HostScorer(runner, start, open_sequence)
    else:
        async with open_passes(runner, plan_of(runner.model, lora=runner.lora)) as passes:
            yield _BackendScorer(passes, start)


class _BackendScorer:
    """Leaves the logits on the back end, and reads only the losses."""

    def __init__(self, passes: Passes, start: State) -> None:
        self._passes = passes
        self._start = start

    async def score(self, example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        async for scores in self._passes.scores(example, None if continued else self._start.arrays):
            require_finite(scores.losses)
            yield scores


class _HostScorer:
    """The scorer of a model with hooks. Only inference runs those, so logits come to the host."""

    def __init__(self, runner: Runner, start: State, open_sequence: AsyncExitStack) -> None:
        self._runner = runner
        self._start = start
        self._open_sequence = open_sequence
        self._sequence: Sequence | None = None

    async def score(self, example: Example, continued: bool = False) -> AsyncIterator[Scores]:
        if self._sequence is None or not continued:
            await self._open_sequence.aclose()
            sequence = self._runner.sequence(self._start)
            self._sequence = await self._open_sequence.enter_async_context(sequence)

        for first in range(0, example.inputs, HOST_CHUNK_TOKENS):
            end = min(first + HOST_CHUNK_TOKENS, example.inputs)
            results = await self._sequence.run(example.tokens[first:end], every_token=True)
            rows = np.flatnonzero(example.scored[first + 1 : end + 1])
            if len(rows) == 0:
                continue
            positions = first + 1 + rows
            targets = example.tokens[positions, None]
            losses, best = cross_entropy.reference(results["logits"][rows], targets).T
            yield Scores(positions, losses, best.astype(np.uint32))
