"""Taking samples in turn, and printing them."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Sample = TypeVar("Sample")


def in_turn(sides: Mapping[str, Callable[[], Sample]], rounds: int) -> dict[str, list[Sample]]:
    """Run each side once a round, so that drift hits all alike. A first round warms them up."""
    taken = [{name: side() for name, side in sides.items()} for _ in range(rounds + 1)][1:]
    return {name: [each[name] for each in taken] for name in sides}


def spread(samples: Sequence[float]) -> str:
    median, low, high = statistics.median(samples), min(samples), max(samples)
    return f"{median:.4g} ({low:.4g} to {high:.4g})"


def beside(work: str, samples: Mapping[str, Sequence[float]]) -> str:
    """Each side's median and range, and the first one's median over the second's."""
    first, second = (statistics.median(each) for each in samples.values())
    figures = ", ".join(f"{name} {spread(each)}" for name, each in samples.items())
    return f"{work}: {figures}: {first / second:.2f}x"
