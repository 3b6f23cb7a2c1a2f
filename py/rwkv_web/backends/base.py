"""What the runtime asks of a back end."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.errors import OptionError
from rwkv_web.models.graph import Value
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Weights
from rwkv_web.text.sampling import Outline, Sampler

if TYPE_CHECKING:
    from rwkv_web.backends.machine import Machine, Plan

LOGITS_BYTES = 8 << 20  # the most that one step's logits take

Progress = Callable[[str, int, int], object]  # "weights" or "kernels", done, total

# The last moment at which a change to a loaded model can be called off. A change prepares all
# that can fail, awaits this, and then takes effect with no further await.
Confirm = Callable[[], Awaitable[None]]


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` of a caller who gave none."""


async def always_confirm() -> None:
    """The `Confirm` of a caller who gave none. It yields, so that a pending cancel arrives."""
    await asyncio.sleep(0)


class Run(NamedTuple):
    """One sequence's consecutive tokens in a step, and the slot that holds its state."""

    slot: int
    first: int
    tokens: int
    position: int = 0  # how many the sequence has read before


class Guide(NamedTuple):
    """How a sequence's next tokens will be drawn, for a back end that can guess them."""

    sampler: Sampler
    wanted: int  # more tokens, at most


class Guess(NamedTuple):
    """One token's logits and, from a GPU, what it expects the sampler to make of them."""

    logits: Floats
    token: int | None = None
    outline: Outline | None = None


@dataclass
class Step:
    tokens: NDArray[np.uint32]  # ids
    runs: list[Run]
    outputs: list[int] = field(default_factory=list)  # the tokens whose results are wanted
    wants: frozenset[str] = frozenset()  # of "hidden" and "logits"
    given: dict[Value, Floats] = field(default_factory=dict)  # from the host, [tokens, width]
    guides: dict[int, Guide] = field(default_factory=dict)  # by output

    def positions(self, point: Point) -> NDArray[np.int64]:
        """The place in its sequence of each token that a hook at `point` sees."""
        places = np.concatenate([run.position + np.arange(run.tokens) for run in self.runs])
        return places[self.outputs] if point.name in ("hidden", "logits") else places


@dataclass
class Results:
    hidden: Floats | None = None  # [outputs, width]
    logits: Floats | None = None  # [outputs, spec.outputs]
    # By output. Each after the first comes from reading the token that the one before guessed.
    guesses: dict[int, list[Guess]] = field(default_factory=dict)

    def of(self, name: str) -> Floats:
        values: Floats = getattr(self, name)
        return values


class Backend(Protocol):
    """Calls come one at a time, and only `load` and `compile` may be cancelled."""

    name: str
    adapter: str
    weight_bytes: int
    slots: int
    warnings: list[str]  # about the last load, such as a fall back to slower kernels

    @property
    def max_tokens(self) -> int:
        """In the next step."""

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        """Take a model from `with_hooks` or, called again, other edits. All slots are then blank.

        Matrices whose recipe has not changed are kept. After a failure the last load still stands.
        """

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        """The same, for other hooks on the weights that are held."""

    async def reserve(self, slots: int) -> None:
        """Grow to this many slots, keeping the states in them."""

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None: ...

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]: ...

    async def step(self, step: Step) -> Results:
        """Guessed tokens that a slot has read beyond the `position` of a call are taken back."""

    async def machine(self, plan: "Plan", tokens: int) -> "Machine":
        """For steps of `tokens`, or fewer if those would take too long. A load outdates it."""

    def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        """A matrix as it is held, in slices [rows, row_bytes] of its recipe's type."""

    def diagnostics(self) -> dict[str, Any]: ...

    def dispose(self) -> None: ...


def max_outputs(model: Model, max_tokens: int) -> int:
    """How many tokens of one step may have their logits taken."""
    return min(max_tokens, max(16, LOGITS_BYTES // (4 * model.spec.outputs)))


def row_slices(rows: int, row_bytes: int, limit: int = 8 << 20) -> list[tuple[int, int]]:
    """Cut rows into ranges of at most `limit` bytes."""
    count = max(1, limit // row_bytes)
    return [(start, min(start + count, rows)) for start in range(0, rows, count)]


def checked_progress(progress: Progress | None) -> Progress:
    if progress is None:
        return ignore_progress
    if not callable(progress) or iscoroutinefunction(progress):
        raise OptionError("on_progress must be a function of (stage, done, total), and not async.")
    return progress
