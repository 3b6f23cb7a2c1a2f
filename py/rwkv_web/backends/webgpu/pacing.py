"""Keeps each submit short. A system resets a GPU that stays busy for a second or two."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

SECONDS = 0.2
CAUTIOUS = 1 << 31  # multiplications: a weak phone does these in that time
LEAST = 1 << 27
BOUND = 8  # the most that one timing moves the budget by, since clocks are coarse and tabs freeze


class Costed(Protocol):
    @property
    def cost(self) -> int: ...


T = TypeVar("T", bound=Costed)


class Pace:
    def __init__(self) -> None:
        self.budget = CAUTIOUS  # for one submit; a power of two, so that it seldom changes

    def note(self, cost: int, seconds: float) -> None:
        fits = cost * SECONDS / max(seconds, 1e-3)
        if cost and (fits > 2 * self.budget or seconds > 1.5 * SECONDS):
            bounded = min(max(fits, self.budget / BOUND, LEAST), self.budget * BOUND)
            self.budget = power_of_two(bounded)

    def split(self, commands: Iterable[T]) -> list[list[T]]:
        """Into submits, of which there is at least one."""
        submits: list[list[T]] = [[]]
        spent = 0
        for command in commands:
            if spent and spent + command.cost > self.budget:
                submits.append([])
                spent = 0
            submits[-1].append(command)
            spent += command.cost
        return submits


def power_of_two(limit: float) -> int:
    """The highest that is not over `limit`."""
    return 1 << int(limit).bit_length() >> 1
