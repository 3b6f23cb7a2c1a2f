"""Taking samples in turn, and printing them."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Sample = TypeVar("Sample")


def in_turn(sides: Mapping[str, Callable[[], Sample]], rounds: int) -> dict[str, list[Sample]]:
    """Samples of each thing that is compared. These sides take turns, so drift hits all alike."""
    for warm_up in sides.values():
        warm_up()
    samples: dict[str, list[Sample]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, take_sample in sides.items():
            samples[name].append(take_sample())
    return samples


def spread(samples: Sequence[float]) -> str:
    """The median, with the lowest and the highest in brackets."""
    median, low, high = statistics.median(samples), min(samples), max(samples)
    return f"{median:.4g} ({low:.4g} to {high:.4g})"


def beside(work: str, samples: Mapping[str, Sequence[float]]) -> str:
    """Two sides' medians and ranges, and the first one's median over the second's."""
    first, second = (statistics.median(each) for each in samples.values())
    figures = ", ".join(f"{name} {spread(each)}" for name, each in samples.items())
    return f"{work}: {figures}: {first / second:.2f}x"
