"""Input that waits to be read, and how a batch of it becomes one step."""

import asyncio
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Draft, DraftRequest, Results, Run, Step
from rwkv_web.errors import RwkvError
from rwkv_web.models.graph import Value
from rwkv_web.runtime.slots import Context


@dataclass(eq=False)
class Job:
    """Tokens that one sequence wants read. A long job takes several steps."""

    context: Context
    tokens: NDArray[np.uint32]  # those still to read; all GIVEN with embeddings
    embeddings: Floats | None = None  # [tokens, width], in place of the tokens' own
    wants: frozenset[str] = frozenset()  # of "hidden" and "logits"
    every_token: bool = False  # whether results are wanted for every token, or only the last
    chunk: int | None = None  # the most tokens in one step
    draft_request: DraftRequest | None = (
        None  # how the next token will be drawn, while a reply is written
    )
    done: "asyncio.Future[None]" = field(default_factory=asyncio.Future)
    results: dict[str, Floats] = field(default_factory=dict)  # each [tokens or 1, width]

    @property
    def is_decoding(self) -> bool:
        """Whether it reads one token to predict the next, as a reply in progress does."""
        return len(self.tokens) == 1 and bool(self.wants)

    def outputs(self, count: int) -> int:
        """How many of the next `count` tokens have results that are wanted."""
        if not self.wants:
            return 0
        if self.every_token:
            return count
        return 1 if count == len(self.tokens) else 0

    def receive(self, count: int, results: Results, first_row: int) -> None:
        """Note that a step has read `count` tokens, whose results start at `first_row`."""
        rows = self.outputs(count)
        if rows and self.draft_request:
            drafts = results.drafts.get(first_row) or [Draft(results.of("logits")[first_row])]
            self.context.drafts.extend(drafts)
        elif rows:
            for name in self.wants:
                self._store(name, results.of(name)[first_row : first_row + rows])

        if not self.is_decoding:
            self.context.owner.count_prompt(count)
        self.tokens = self.tokens[count:]
        if self.embeddings is not None:
            self.embeddings = self.embeddings[count:]
        self.context.advance(count)
        if len(self.tokens) == 0 and not self.done.done():
            self.done.set_result(None)

    def _store(self, name: str, rows: Floats) -> None:
        rows_left = self.outputs(len(self.tokens))  # these included
        if name not in self.results:
            self.results[name] = np.empty((rows_left, rows.shape[1]), np.float32)
        start = len(self.results[name]) - rows_left
        self.results[name][start : start + len(rows)] = rows

    def fail(self, failure: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(failure)


Batch = dict[Job, int]  # how many tokens each job reads in one step


def build_step(batch: Batch, embedding: Value) -> Step:
    """The back end's input for a batch: every job's tokens, end to end."""
    tokens = np.concatenate([job.tokens[:count] for job, count in batch.items()])
    runs = []
    outputs: list[int] = []
    wants: frozenset[str] = frozenset()
    given: dict[Value, Floats] = {}
    draft_requests = {}
    start = 0
    for job, count in batch.items():
        assert job.context.slot is not None
        end = start + count
        runs.append(Run(job.context.slot, start, count, job.context.position))
        rows = job.outputs(count)
        if rows:
            if job.draft_request:
                draft_requests[len(outputs)] = job.draft_request
            wants |= job.wants
            outputs.extend(range(end - rows, end))
        if job.embeddings is not None:
            if embedding not in given:
                given[embedding] = np.zeros((len(tokens), embedding.width), np.float32)
            given[embedding][start:end] = job.embeddings[:count]
        start = end
    return Step(tokens, runs, outputs, wants, given, draft_requests)


def deliver(batch: Batch, results: Results) -> None:
    """Hand each job its rows of a step's results."""
    first_row = 0
    for job, count in batch.items():
        rows = job.outputs(count)
        job.receive(count, results, first_row)
        first_row += rows


def require_finite(values: Floats) -> Floats:
    if not np.isfinite(values.sum()):
        raise RwkvError(
            "The model's output is not finite (NaN or infinity). Its weights, an adapter or a "
            "state hold values that are far too large; try without the adapter or the state."
        )
    return values
