"""What is timed, and the form that every engine's result takes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bench.support.gguf_files import gguf_file

SIZES = ["0.1B", "1.5B"]
WEIGHT_TYPES = ["F16", "Q8_0", "Q4_K_M"]


@dataclass(frozen=True)
class Case:
    """One RWKV-7 file with random weights, and the work that each engine does with it."""

    size: str
    weight_type: str
    prompt_tokens: int
    reply_tokens: int
    rounds: int

    @property
    def name(self) -> str:
        return f"{self.size} {self.weight_type}"

    @cached_property
    def path(self) -> Path:
        return gguf_file(self.size, self.weight_type)


class Rates(NamedTuple):
    """Tokens a second, each the median of the rounds."""

    decode: float
    prefill: float


class NotMeasured(Exception):
    """An engine has no figure that could stand beside the others. The message says why."""


def cases_for(software: bool, size: str | None, rounds: int) -> list[Case]:
    """On a software adapter there is one short case, which only shows that every part works."""
    if software:
        return [Case(size or SIZES[0], "Q4_K_M", prompt_tokens=16, reply_tokens=2, rounds=1)]
    sizes = [size] if size else SIZES
    return [
        Case(each, weight_type, prompt_tokens=512, reply_tokens=128, rounds=rounds)
        for each in sizes
        for weight_type in WEIGHT_TYPES
    ]
