"""The interface of a back end, and of the executor that it compiles a graph into."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import Option, OptionError
from rwkv_web.models.graph import Value
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Phase, Plan
from rwkv_web.models.weights import Weights
from rwkv_web.text.sampling import LogitSummary, Sampler

LOGITS_BYTES = 8 << 20  # the most that one step's logits take
MIN_OUTPUTS = 16  # whatever they take, so that every sequence of a batch gets its logits

Progress = Callable[[str, int, int], object]  # "weights" or "kernels", done, total

# The last moment at which a change to a loaded model can be called off. A change prepares all
# that can fail, awaits this, and then takes effect with no further await.
Confirm = Callable[[], Awaitable[None]]

Task = Callable[[], Awaitable[object]]  # work that is short enough for a stop request to wait for


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` of a caller who gave none."""


async def always_confirm() -> None:
    """The `Confirm` of a caller who gave none. It yields, so that a pending cancel arrives."""
    await asyncio.sleep(0)


class Run(NamedTuple):
    """One sequence's consecutive tokens in a step, and the slot that holds its state."""

    slot: int
    first: int  # the index of its first token in the step
    tokens: int
    position: int = 0  # how many the sequence has read before

    @property
    def last(self) -> int:
        return self.first + self.tokens - 1


class DraftRequest(NamedTuple):
    """How a sequence's next tokens will be drawn, for a back end that decodes speculatively."""

    sampler: Sampler
    wanted: int  # more tokens, at most


class Draft(NamedTuple):
    """One position's logits and, from a GPU, the token that it expects the sampler to draw."""

    logits: Floats
    token: int | None = None
    summary: LogitSummary | None = None


@dataclass
class Step:
    """The tokens, of one sequence or several, that go through the model together."""

    tokens: NDArray[np.uint32]  # ids
    runs: list[Run]
    outputs: list[int] = field(default_factory=list)  # the tokens whose results are wanted
    wants: frozenset[str] = frozenset()  # of "hidden" and "logits"
    given: dict[Value, Floats] = field(default_factory=dict)  # from the host, [tokens, width]
    draft_requests: dict[int, DraftRequest] = field(default_factory=dict)  # by output

    def rows(self, phase: Phase) -> int:
        """How many rows the values of a phase have in this step."""
        return len(self.outputs) if phase.on_outputs else len(self.tokens)

    def positions(self, point: Point) -> NDArray[np.int64]:
        """The position in its sequence of each token that a hook at `point` sees."""
        positions = np.concatenate([run.position + np.arange(run.tokens) for run in self.runs])
        return positions[self.outputs] if point.name in ("hidden", "logits") else positions


def phases_for(wants: frozenset[str]) -> tuple[Phase, ...]:
    """The phases that inference must run to give these results."""
    if "logits" in wants:
        return Phase.BODY, Phase.FINAL, Phase.HEAD
    if "hidden" in wants:
        return Phase.BODY, Phase.FINAL
    return (Phase.BODY,)


@dataclass
class Results:
    """What a step was asked for."""

    hidden: Floats | None = None  # [outputs, width]
    logits: Floats | None = None  # [outputs, spec.outputs]
    # By output. Each draft after the first comes from reading the token of the one before.
    drafts: dict[int, list[Draft]] = field(default_factory=dict)

    def of(self, name: str) -> Floats:
        """The result that `Step.wants` names so."""
        values: Floats = getattr(self, name)
        return values


class Capacity(NamedTuple):
    """The largest step that an executor has room for, and how many sequences' states it holds."""

    tokens: int
    outputs: int
    slots: int = 1


class Executor(Protocol):
    """A graph that is compiled for one back end, with buffers for its values and its memories.

    Inference calls `run`. Scoring and training call `describe` and then await `tasks`, between
    which other executors on the same weights may work.
    """

    @property
    def tokens(self) -> int:
        """The most in one step."""

    @property
    def nbytes(self) -> int:
        """The memory that it takes, beyond the loaded weights."""

    async def run(self, step: Step) -> Results:
        """Run a whole step, hooks included, and return what it wants."""

    def describe(self, step: Step) -> None:
        """Make this the step that `tasks` run."""

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        """The work of these phases, in order. A phase that has no rows is left out."""

    def write(self, target: Memory | Matrix, values: Floats, slot: int = 0) -> None:
        """Set a memory, or one of the graph's `trained_matrices`."""

    async def read_memories(self, memories: Sequence[Memory], slot: int = 0) -> list[Floats]: ...

    async def read_value(self, value: Value, rows: int) -> Floats: ...

    def free(self) -> None: ...


class Backend(Protocol):
    """A model's weights on a device, with an executor for inference.

    Calls come one at a time, and only `load` and `compile` may be cancelled.
    """

    name: str
    adapter: str  # the GPU's name, or that of the CPU's kernels
    weight_bytes: int
    slots: int
    warnings: list[str]  # about how the loaded model runs

    @property
    def inference(self) -> Executor:
        """The executor that runs steps. `load`, `compile` and `reserve` each make a new one."""

    @property
    def max_tokens(self) -> int:
        """The most tokens that the next step may have."""

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        """Load a model from `with_hooks`, or replace the last. Every slot must be written anew.

        Matrices whose recipe has not changed are reused. After a failure the last load stands.
        """

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        """The same, for another graph on the weights that are loaded."""

    async def reserve(self, slots: int) -> None:
        """Grow to this many slots, keeping the states in them."""

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None: ...

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        """A slot's state after `position` tokens. Drafts that it read past there are undone."""

    async def step(self, step: Step) -> Results:
        """Run a step. Drafts that a slot has read past its run's `position` are undone first."""

    async def executor(self, plan: Plan, tokens: int) -> Executor:
        """Compile a plan on the loaded weights. It is valid until the next load.

        Its steps have `tokens`, or fewer if so many would not fit or would take too long.
        """

    def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        """A matrix as it is held, in slices [rows, row_bytes] of its recipe's type."""

    def diagnostics(self) -> dict[str, Any]: ...

    def dispose(self) -> None: ...


def max_outputs(model: Model, max_tokens: int) -> int:
    """How many tokens of one step may have their logits taken."""
    return min(max_tokens, max(MIN_OUTPUTS, LOGITS_BYTES // (4 * model.spec.outputs)))


def row_slices(rows: int, row_bytes: int, limit: int = 8 << 20) -> list[tuple[int, int]]:
    """Cut rows into ranges (start, stop) of at most `limit` bytes."""
    count = max(1, limit // row_bytes)
    return [(start, min(start + count, rows)) for start in range(0, rows, count)]


def checked_progress(progress: Progress | None) -> Progress:
    """The option `on_progress`, as a function that can be called."""
    if progress is None:
        return ignore_progress
    if not callable(progress) or iscoroutinefunction(progress):
        raise OptionError(
            Option("on_progress"), " must be a function of (stage, done, total), and not async."
        )
    return progress
