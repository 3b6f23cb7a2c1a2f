"""Input that waits to be read, and how the waiting inputs are cut into one step."""

import asyncio
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Guess, Guide, Results, Run, Step
from rwkv_web.errors import RwkvError
from rwkv_web.models.graph import Value
from rwkv_web.runtime.slots import Context


@dataclass(eq=False)
class Job:
    context: Context
    tokens: NDArray[np.uint32]  # those still to read; all GIVEN with embeddings
    embeddings: Floats | None = None
    wants: frozenset[str] = frozenset()  # as in a Step
    every_token: bool = False  # or only the last
    chunk: int | None = None  # the most tokens in one step
    guide: Guide | None = None
    done: "asyncio.Future[None]" = field(default_factory=asyncio.Future)
    results: dict[str, Floats] = field(default_factory=dict)  # each [tokens or 1, width]

    def outputs(self, count: int) -> int:
        """How many of the next `count` tokens have results that are wanted."""
        return bool(self.wants) * (count if self.every_token else count == len(self.tokens))

    def fail(self, failure: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(failure)


Batch = dict[Job, int]  # how many tokens each job reads in one step


def choose(jobs: list[Job], late: int, slots: int, tokens: int, outputs: int) -> Batch:
    """Jobs with a slot go first, and `late` sequences keep theirs: moving a state costs a step.

    The shortest are served first, so that a long prompt does not hold up replies in progress.
    """
    seated = [job for job in jobs if job.context.slot is not None]
    others = [job for job in jobs if job.context.slot is None]
    room = max(0, slots - len(seated) - late * bool(seated))
    batch = {}
    for job in sorted(seated + others[:room], key=lambda job: len(job.tokens)):
        count = min(len(job.tokens), job.chunk or tokens, tokens)
        count = min(count, outputs) if job.every_token else count
        if count and job.outputs(count) <= outputs:
            batch[job] = count
            tokens, outputs = tokens - count, outputs - job.outputs(count)
    return batch


def step_of(batch: Batch, embedding: Value) -> Step:
    step, first = Step(np.concatenate([job.tokens[:n] for job, n in batch.items()]), []), 0
    for job, count in batch.items():
        assert job.context.slot is not None
        step.runs.append(Run(job.context.slot, first, count, job.context.position))
        if outputs := job.outputs(count):
            step.wants |= job.wants
            step.guides |= {len(step.outputs): job.guide} if job.guide else {}
            step.outputs += range(first + count - outputs, first + count)
        if job.embeddings is not None:
            blank = np.zeros((len(step.tokens), embedding.width), np.float32)
            step.given.setdefault(embedding, blank)[first : first + count] = job.embeddings[:count]
        first += count
    return step


def deliver(batch: Batch, results: Results) -> None:
    first = 0
    for job, count in batch.items():
        outputs, left = job.outputs(count), len(job.tokens)
        if job.guide and outputs:
            guesses = results.guesses.get(first)
            job.context.guesses += guesses or [Guess(results.of("logits")[first])]
        for name in job.wants if outputs and not job.guide else ():
            part = results.of(name)[first : first + outputs]
            if name not in job.results:
                job.results[name] = np.empty((job.outputs(left), part.shape[1]), np.float32)
            job.results[name][-job.outputs(left) :][:outputs] = part
        job.tokens = job.tokens[count:]
        job.embeddings = None if job.embeddings is None else job.embeddings[count:]
        job.context.position += count
        first += outputs
        if count == left and not job.done.done():
            job.done.set_result(None)


def finite(values: Floats) -> Floats:
    if not np.isfinite(values.sum()):
        raise RwkvError(
            "The model's output is not finite (NaN or infinity). Its weights, an adapter or a "
            "state hold values that are far too large; try without the adapter or the state."
        )
    return values
