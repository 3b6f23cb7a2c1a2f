"""Keeps each submit short, because a system resets a GPU that stays busy for a second or two."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from rwkv_web.backends.webgpu.shaders.rounding import power_of_two_below

TARGET_SECONDS = 0.2  # for one submit
FIRST_BUDGET = 1 << 31  # multiplications: a weak phone does these in that time
MIN_BUDGET = 1 << 27
MAX_CHANGE = 8  # the most that one timing moves the budget by: clocks are coarse and tabs freeze


class Costed(Protocol):
    """A piece of GPU work whose cost is known."""

    @property
    def cost(self) -> int:
        """Its number of multiplications."""


T = TypeVar("T", bound=Costed)


class Pace:
    """The budget of one submit, in multiplications, corrected by the time that submits take."""

    def __init__(self) -> None:
        self.budget = FIRST_BUDGET  # a power of two, so that it seldom changes

    def note(self, cost: int, seconds: float) -> None:
        """Learn from a submit of this cost that took this long."""
        affordable = cost * TARGET_SECONDS / max(seconds, 1e-3)
        could_double = affordable > 2 * self.budget
        took_too_long = seconds > 1.5 * TARGET_SECONDS
        if cost and (could_double or took_too_long):
            lowest = max(self.budget / MAX_CHANGE, MIN_BUDGET)
            self.budget = power_of_two_below(min(max(affordable, lowest), self.budget * MAX_CHANGE))

    def split(self, commands: Iterable[T]) -> list[list[T]]:
        """The commands in submits that keep within the budget. There is always at least one."""
        submits: list[list[T]] = [[]]
        spent = 0
        for command in commands:
            if spent and spent + command.cost > self.budget:
                submits.append([])
                spent = 0
            submits[-1].append(command)
            spent += command.cost
        return submits
