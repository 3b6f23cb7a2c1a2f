"""Input that waits to be read, and how the waiting inputs are cut into one step."""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Ids, Results, Run, Shortlist, Step
from rwkv_web.errors import RwkvError
from rwkv_web.models.graph import Value
from rwkv_web.models.stages import GIVEN

if TYPE_CHECKING:
    from rwkv_web.runtime.sequence import Sequence


@dataclass(eq=False)
class Request:
    sequence: "Sequence"
    tokens: NDArray[np.uint32]  # all GIVEN with embeddings
    embeddings: Floats | None = None
    wants: frozenset[str] = frozenset()  # as in a Step
    every_row: bool = False  # or only the last
    chunk: int | None = None  # the most tokens in one step
    listed: Ids | None = None
    done: "asyncio.Future[None]" = field(default_factory=asyncio.Future)
    read: int = 0
    results: dict[str, Floats] = field(default_factory=dict)  # each [rows, width]
    shortlist: Shortlist | None = None

    @property
    def left(self) -> int:
        return len(self.tokens) - self.read


@dataclass(frozen=True)
class Share:
    """A request's part of a step."""

    request: Request
    rows: int
    outputs: int  # its last rows

    def deliver(self, results: Results, first_output: int) -> None:
        request, outputs = self.request, slice(first_output, first_output + self.outputs)
        for name in request.wants - {"shortlists"} if self.outputs else ():
            rows = check_results(getattr(results, name)[outputs])
            if not request.every_row:
                request.results[name] = rows
                continue
            if name not in request.results:
                request.results[name] = np.empty((len(request.tokens), rows.shape[1]), np.float32)
            request.results[name][request.read : request.read + self.rows] = rows
        if self.outputs and "shortlists" in request.wants:
            request.shortlist = results.shortlists[first_output]
        request.read += self.rows


def share_out(requests: list[Request], rows: int, outputs: int) -> list[Share]:
    """The shortest go first, so that a long prompt does not hold up replies in progress."""
    shares = []
    for request in sorted(requests, key=lambda request: request.left):
        count = min(request.left, request.chunk or rows, rows)
        wanted = 0
        if request.wants and request.every_row:
            count = wanted = min(count, outputs)
        elif request.wants and count == request.left:
            wanted = 1
        if count and wanted <= outputs:
            shares.append(Share(request, count, wanted))
            rows, outputs = rows - count, outputs - wanted
    return shares


def step_of(shares: list[Share], slots: list[int], embedding: Value) -> Step:
    tokens = np.concatenate([s.request.tokens[s.request.read :][: s.rows] for s in shares])
    step, first = Step(tokens, []), 0
    for share, slot in zip(shares, slots, strict=True):
        request, last = share.request, first + share.rows
        step.runs.append(Run(slot, first, share.rows))
        if share.outputs:
            step.wants |= request.wants
            if request.listed is not None:
                step.listed[len(step.outputs)] = request.listed
            step.outputs += range(last - share.outputs, last)
        if request.embeddings is not None:
            blank = np.zeros((len(tokens), request.embeddings.shape[1]), np.float32)
            given = step.given.setdefault(embedding, blank)
            given[first:last] = request.embeddings[request.read :][: share.rows]
        first = last
    return step


def given_tokens(count: int) -> NDArray[np.uint32]:
    return np.full(count, GIVEN, np.uint32)


def check_results(values: Floats) -> Floats:
    if not np.isfinite(values.sum()):
        raise RwkvError(
            "The model's output is not finite (NaN or infinity). Its weights, an adapter or a "
            "state hold values that are far too large; try without the adapter or the state."
        )
    return values
