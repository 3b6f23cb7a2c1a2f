"""Forward passes for an example's losses, and backward passes for their gradients.

An example is read in chunks. Only the state before each chunk is stored, and on the way back the
chunk is read again: gradient checkpointing, so that memory does not grow with the length.

The two sides of a pair branch from the state after their common start. The gradients that they
bring back to that state are combined, so the start is read once in each direction.
"""

import asyncio
import math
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
from rwkv_web.tuning.example import Example, Pair

T = TypeVar("T")
StateArrays = Mapping[str, Floats]  # by the names of the model's memories

MAX_CHUNK_TOKENS = 256
CHUNK_TOKENS_MULTIPLE = 16  # which is also the least that a chunk is cut down to
ACTIVATION_BYTES = 320 << 20  # what one chunk's intermediate values may take

_FORWARD = (Phase.BODY, Phase.FINAL, Phase.HEAD)
_BACKWARD = (Phase.HEAD_BACK, Phase.BODY_BACK)


class Scores(NamedTuple):
    """What a model makes of some scored tokens of an example."""

    positions: NDArray[np.int64]  # in the example
    losses: Floats  # −ln p of each, given the tokens before it
    best: NDArray[np.uint32]  # the likeliest token in its place


@asynccontextmanager
async def open_passes(
    runner: Runner,
    plan: Plan,
    longest_input: int = MAX_CHUNK_TOKENS,
    check: Callable[[], object] = lambda: None,
) -> AsyncIterator["Passes"]:
    """Compile `plan` on the runner's back end. `check` may raise to end a pass between tasks."""
    affordable = ACTIVATION_BYTES // plan.token_bytes
    affordable -= affordable % CHUNK_TOKENS_MULTIPLE
    chunk_tokens = min(MAX_CHUNK_TOKENS, max(affordable, CHUNK_TOKENS_MULTIPLE), longest_input)
    async with runner.paused():
        executor = await runner.backend.executor(plan, chunk_tokens)
    passes = Passes(runner, plan, executor, check)
    try:
        for matrix, values in plan.frozen.items():
            executor.write(matrix, values)
        yield passes
    finally:
        await passes.close()


class Passes:
    """Runs a plan over examples, in short tasks between the steps of the model's other calls."""

    def __init__(
        self, runner: Runner, plan: Plan, executor: Executor, check: Callable[[], object]
    ) -> None:
        self.executor = executor
        self._runner = runner
        self._plan = plan
        self._check = check
        self._memories = runner.model.memories
        self._latest_task: asyncio.Task[Any] | None = None

    def chunks(self, inputs: int) -> list[range]:
        """The positions of each chunk. The last is the full one, since it is read only once."""
        size = self.executor.tokens
        ends = range(inputs, 0, -size)
        return [range(max(end - size, 0), end) for end in reversed(ends)]

    async def scores(self, example: Example, start: StateArrays | None) -> AsyncIterator[Scores]:
        """The scores of each chunk. Without `start`, it goes on from where the last call ended."""
        if start is not None:
            self._write_state(start)
        for chunk in self.chunks(example.inputs):
            step = await self._load_chunk(example, chunk)
            await self._run(_FORWARD)
            if step.outputs:
                losses, best = await self._read_scores(step)
                positions = np.add(step.outputs, chunk.start + 1)
                yield Scores(positions, losses, best.astype(np.uint32))

    async def loss(self, example: Example, start: StateArrays) -> float:
        """The sum of an example's losses."""
        chunks = self.scores(example, start)
        return math.fsum([scores.losses.sum(dtype=np.float64) async for scores in chunks])

    async def log_ratio(self, pair: Pair, start: StateArrays) -> float:
        """ln p(chosen) − ln p(rejected)."""
        *_, fork = await self._states_through(pair.shared, self.chunks(pair.shared_inputs), start)
        chosen, rejected = pair.branches
        return await self.loss(rejected, fork) - await self.loss(chosen, fork)

    async def gradients(
        self, examples: Sequence[Example], start: StateArrays, trained: Sequence[Memory | Matrix]
    ) -> tuple[float, list[Floats]]:
        """The sum of all the examples' losses, and its gradient for each of `trained`."""
        buffers = [self._plan.gradients[operand] for operand in trained]
        total_loss = 0.0
        totals = [buffer.blank() for buffer in buffers]
        for example in examples:
            total_loss += await self._backpropagate(example, start)
            for total, gradient in zip(totals, await self._read_memories(buffers), strict=True):
                total += gradient
        return total_loss, totals

    async def log_ratio_gradients(
        self, pair: Pair, start: StateArrays, trained: Sequence[Memory | Matrix]
    ) -> tuple[float, list[Floats]]:
        """A pair's `log_ratio`, and its gradient for each of `trained`."""
        shared_chunks = self.chunks(pair.shared_inputs)
        states = await self._states_through(pair.shared, shared_chunks, start)
        fork = states.pop()

        # Every buffer is carried over: those of the state at the fork, and those of the matrices.
        buffers = list(self._plan.gradients.values())
        chosen, rejected = pair.branches
        rejected_loss = await self._backpropagate(rejected, fork)
        rejected_gradients = await self._read_memories(buffers)
        chosen_loss = await self._backpropagate(chosen, fork)
        chosen_gradients = await self._read_memories(buffers)
        for buffer, ours, theirs in zip(buffers, rejected_gradients, chosen_gradients, strict=True):
            with np.errstate(all="ignore"):
                self.executor.write(buffer, ours - theirs)

        await self._run_back(pair.shared, shared_chunks, states)
        gradients = await self._read_memories([self._plan.gradients[each] for each in trained])
        return rejected_loss - chosen_loss, gradients

    async def close(self) -> None:
        """Free the executor, once the back end has finished what a cancelled caller began."""
        if self._latest_task and not self._latest_task.done():
            await asyncio.gather(self._latest_task, return_exceptions=True)
        self.executor.free()

    async def _backpropagate(self, example: Example, start: StateArrays) -> float:
        """The sum of one example's losses. Its gradients stay in the plan's buffers."""
        chunks = self.chunks(example.inputs)
        states = await self._states_through(example, chunks[:-1], start)
        for buffer in self._plan.gradients.values():
            self.executor.write(buffer, buffer.blank())
        return await self._run_back(example, chunks, states)

    async def _states_through(
        self, example: Example, chunks: Sequence[range], start: StateArrays
    ) -> list[StateArrays]:
        """`start`, and the state after each chunk."""
        states = [start]
        self._write_state(start)
        for chunk in chunks:
            await self._load_chunk(example, chunk)
            await self._run([Phase.BODY])
            states.append(await self._read_state())
        return states

    async def _run_back(
        self, example: Example, chunks: Sequence[range], states: list[StateArrays]
    ) -> float:
        """Take the gradients back through the chunks, using up the state before each of them.

        Returns the sum of the chunks' losses.
        """
        losses = []
        for chunk in reversed(chunks):
            state = states.pop()
            self._write_state(state)
            step = await self._load_chunk(example, chunk)
            await self._run(_FORWARD)
            if step.outputs:
                chunk_losses, _ = await self._read_scores(step)
                losses.append(chunk_losses.sum(dtype=np.float64))
            self._write_state(state)  # the recurrence's derivative replays it from here
            await self._run(_BACKWARD)
        return math.fsum(losses)

    async def _load_chunk(self, example: Example, chunk: range) -> Step:
        """Give the executor a chunk's tokens, and the scored tokens that they predict."""
        tokens = example.tokens[chunk.start : chunk.stop]
        following = example.slice(chunk.start + 1, chunk.stop + 1)
        scored = following.scored
        step = Step(tokens, [Run(0, 0, len(tokens))], np.flatnonzero(scored).tolist())

        # [tokens, 1] each. Only the positions that predict a scored token get a row of logits.
        targets = np.zeros((len(tokens), 1), np.float32)  # for each such row, its token
        targets[: len(step.outputs), 0] = following.tokens[scored]
        rows = np.where(scored, np.cumsum(scored) - 1, -1)  # for each position, its row or -1
        step.given = await self._between_steps(partial(self._runner.lookups.values, tokens))
        step.given[self._plan.targets] = targets
        step.given[self._plan.places] = rows.astype(np.float32)[:, None]
        self.executor.describe(step)
        return step

    async def _run(self, phases: Sequence[Phase]) -> None:
        for task in self.executor.tasks(phases):
            self._check()
            await self._between_steps(task)

    async def _read_scores(self, step: Step) -> Floats:
        """[2, outputs]: the losses, and the likeliest tokens."""
        read = partial(self.executor.read_value, self._plan.scores, len(step.outputs))
        return (await self._between_steps(read)).T

    async def _read_memories(self, memories: Sequence[Memory]) -> list[Floats]:
        return await self._between_steps(partial(self.executor.read_memories, memories))

    async def _read_state(self) -> StateArrays:
        arrays = await self._read_memories(self._memories)
        return {memory.name: array for memory, array in zip(self._memories, arrays, strict=True)}

    def _write_state(self, state: StateArrays) -> None:
        for memory in self._memories:
            self.executor.write(memory, state[memory.name])

    async def _between_steps(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` while the back end runs nothing else. Cancelling does not interrupt it."""

        async def run_paused() -> T:
            async with self._runner.paused():
                return await work()

        task = asyncio.create_task(run_paused())
        self._latest_task = task
        return await asyncio.shield(task)
