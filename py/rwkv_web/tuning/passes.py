"""Reads examples forwards for their loss, and backwards for its gradient, a chunk at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Executor, Run, Step
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Phase, Plan
from rwkv_web.runtime import Runner
from rwkv_web.tuning.example import Example

T = TypeVar("T")
Arrays = Mapping[str, Floats]  # a state, by the names of its memories

VALUE_BYTES = 320 << 20  # what one chunk's values may take, unless that leaves too few tokens
FEWEST_TOKENS, MOST_TOKENS = 16, 256
FORWARD = Phase.BODY, Phase.FINAL, Phase.HEAD


class Scores(NamedTuple):
    positions: NDArray[np.int64]  # of scored tokens
    losses: Floats  # −ln p of each, given those before it
    best: NDArray[np.uint32]  # the likeliest token in its place


class Passes:
    """`check` is called between tasks, and may raise to end a pass."""

    executor: Executor

    def __init__(
        self, runner: Runner, plan: Plan, check: Callable[[], object] = lambda: None
    ) -> None:
        self._runner, self.plan = runner, plan
        self._memories = runner.model.memories
        self._pending: asyncio.Task[Any] | None = None
        self._check = check

    async def scores(self, example: Example, start: Arrays | None) -> AsyncIterator[Scores]:
        """Without `start`, from where the last call ended: just before its last scored token."""
        if start:
            self._write_state(start)
        for chunk in self.chunks(example):
            step = await self._describe(example, chunk)
            await self._run(*FORWARD)
            if step.outputs:
                losses, best = await self._scores(step)
                yield Scores(np.add(step.outputs, chunk.start + 1), losses, best.astype(np.uint32))

    async def gradients(
        self, examples: Sequence[Example], start: Arrays, of: Sequence[Memory | Matrix]
    ) -> tuple[float, list[Floats]]:
        """The sum of all the losses, and its gradients."""
        gradients = [self.plan.gradients[each] for each in of]
        loss, sums = 0.0, [each.blank() for each in gradients]
        for example in examples:
            loss += await self._there_and_back(example, start)
            for total, more in zip(sums, await self._read(gradients), strict=True):
                total += more
        return loss, sums

    async def _there_and_back(self, example: Example, start: Arrays) -> float:
        """Only the state before each chunk is kept. On the way back, the chunk is read again."""
        chunks, states, loss = self.chunks(example), [start], 0.0
        self._write_state(start)
        for chunk in chunks[:-1]:
            await self._describe(example, chunk)
            await self._run(Phase.BODY)
            arrays = await self._read(self._memories)
            states.append({m.name: x for m, x in zip(self._memories, arrays, strict=True)})
        for gradient in self.plan.gradients.values():
            self.executor.write(gradient, gradient.blank())
        for chunk in reversed(chunks):
            step = await self._describe(example, chunk)
            await self._run(*FORWARD)
            if step.outputs:
                loss += float((await self._scores(step))[0].sum(dtype=np.float64))
            self._write_state(states.pop())  # a recurrence's derivative replays it from here
            await self._run(Phase.HEAD_BACK, Phase.BODY_BACK)
            if states:
                self._write_state(states[-1])
        return loss

    def chunks(self, example: Example) -> list[range]:
        """The last is full, since that one is read only once."""
        size = self.executor.tokens
        return [range(max(end - size, 0), end) for end in range(example.inputs, 0, -size)][::-1]

    async def _describe(self, example: Example, chunk: range) -> Step:
        following = slice(chunk.start + 1, chunk.stop + 1)
        tokens, scored = example.tokens[chunk.start : chunk.stop], example.scored[following]
        step = Step(tokens, [Run(0, 0, len(tokens))], np.flatnonzero(scored).tolist())
        targets = np.zeros((len(tokens), 1), np.float32)
        targets[: len(step.outputs), 0] = example.tokens[following][scored]
        places = np.where(scored, np.cumsum(scored) - 1, -1).astype(np.float32)[:, None]
        step.given = await self._alone(partial(self._runner.lookups.values, tokens))
        step.given |= {self.plan.targets: targets, self.plan.places: places}
        self.executor.describe(step)
        return step

    async def _run(self, *phases: Phase) -> None:
        for task in self.executor.tasks(phases):
            self._check()
            await self._alone(task)

    async def _scores(self, step: Step) -> Floats:
        read = partial(self.executor.read_value, self.plan.scores, len(step.outputs))
        return (await self._alone(read)).T

    async def _read(self, memories: Sequence[Memory]) -> list[Floats]:
        return await self._alone(partial(self.executor.read_memories, memories))

    def _write_state(self, state: Arrays) -> None:
        for memory in self._memories:
            self.executor.write(memory, state[memory.name])

    async def _alone(self, call: Callable[[], Awaitable[T]]) -> T:
        """Between the steps of other calls. What a back end has begun, it finishes."""

        async def in_turn() -> T:
            async with self._runner.paused():
                return await call()

        self._pending = task = asyncio.create_task(in_turn())
        return await asyncio.shield(task)

    @asynccontextmanager
    async def opened(self, longest: int = MOST_TOKENS) -> AsyncIterator["Passes"]:
        affordable = max(FEWEST_TOKENS, VALUE_BYTES // self.plan.token_bytes // 16 * 16)
        async with self._runner.paused():
            tokens = min(MOST_TOKENS, affordable, longest)
            self.executor = await self._runner.backend.executor(self.plan, tokens)
        try:
            yield self
        finally:
            if self._pending and not self._pending.done():  # the caller was cancelled
                await asyncio.gather(self._pending, return_exceptions=True)
            self.executor.free()
