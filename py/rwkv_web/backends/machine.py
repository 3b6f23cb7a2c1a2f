"""What training and scoring ask of a back end: to run more stages on the weights that it holds."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Protocol

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.sharing import storage_owners
from rwkv_web.models.graph import Kind, Value
from rwkv_web.models.model import Model, Part
from rwkv_web.models.parameters import Matrix, Memory

Task = Callable[[], Awaitable[object]]  # short enough for a stop request to wait for


class Derivative(Kind):
    """Its twin takes all tokens at once, and returns None for a gradient that has no operand."""


class Phase(IntEnum):
    """An index into `Plan.parts`."""

    BODY, FINAL, HEAD, HEAD_BACK, BODY_BACK = range(5)

    @property
    def on_outputs(self) -> bool:
        return self not in (Phase.BODY, Phase.BODY_BACK)

    def rows(self, step: Step) -> int:
        return len(step.outputs if self.on_outputs else step.tokens)


@dataclass(frozen=True)
class Plan(Model):
    """A model of one sequence that ends in its loss, and may go on with the backward pass."""

    targets: Value  # given: the id that follows each output
    places: Value  # given: each token's place among the outputs, or −1
    scores: Value  # each output's loss, and its likeliest id
    head_back: Part = field(default_factory=list)
    body_back: Part = field(default_factory=list)
    factors: tuple[Matrix, ...] = ()  # f32 matrices that the machine holds itself
    gradients: dict[Memory | Matrix, Memory] = field(default_factory=dict)

    @property
    def parts(self) -> tuple[Part, ...]:  # type: ignore[override]
        return self.body, self.final, self.head, self.head_back, self.body_back

    @cached_property
    def token_bytes(self) -> int:
        """Of all the values that are alive at once."""
        order = [
            (each.reads.values(), [tuple(each.writes.values())])
            for each in self.lookups + self.stages
        ]
        return 4 * sum(v.width for owner in set(storage_owners(order).values()) for v in owner)


class Machine(Protocol):
    """Has values and memories of its own, so the back end's steps may come between its tasks."""

    tokens: int  # in a step, at most
    nbytes: int

    def describe(self, step: Step) -> None:
        """One run, in slot 0."""

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        """Of the step that was described. A phase that has no rows is left out."""

    def write(self, target: Memory | Matrix, values: Floats) -> None: ...

    async def read_memories(self, memories: Sequence[Memory]) -> list[Floats]: ...

    async def read_value(self, value: Value, rows: int) -> Floats: ...

    def free(self) -> None: ...
