"""The examples of one run: those to learn from, and those held out to measure on."""

import math
from dataclasses import dataclass
from numbers import Real

from rwkv_web.serving.options import number
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.examples import ExampleReader
from rwkv_web.tuning.options import shuffled

HELD_OUT_FROM, HELD_OUT_MOST = 20, 32  # examples


@dataclass(frozen=True)
class Lesson:
    examples: list[Example]
    held_out: list[Example]
    cut: int
    warnings: list[str]


async def read_lesson(
    reader: ExampleReader, what: object, max_length: object, held_out: object
) -> Lesson:
    """`held_out` is a share of the examples, True for a fitting share, or more examples."""
    if isinstance(held_out, Real) and not isinstance(held_out, bool):
        held_out = number("held_out", held_out, 0, 0.9)
    read = await reader.read(what, max_length)
    items, total = read.items, len(read.entries)
    if held_out is True:
        count = min(total // 10, HELD_OUT_MOST) * (total >= HELD_OUT_FROM)
    elif held_out is None or isinstance(held_out, bool | float):
        count = min(math.ceil(round((held_out or 0) * total, 6)), total - 1)
    else:
        other = await reader.read(held_out, max_length)
        warnings = [f"Of those held out, {warning}" for warning in other.tally.warnings]
        return Lesson(items, other.items, read.tally.cut, read.tally.warnings + warnings)
    held = set(shuffled(total, "held out")[:count])  # by no seed, so that runs compare
    kept = [each for n, each in enumerate(items) if n not in held]
    return Lesson(kept, [items[n] for n in sorted(held)], read.tally.cut, read.tally.warnings)
