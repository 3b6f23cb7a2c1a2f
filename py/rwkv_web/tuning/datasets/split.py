"""The examples of one run, split into those to train on and those held out to measure on."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

from rwkv_web.errors import Message
from rwkv_web.serving.options import number
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.example import Example

MAX_HELD_OUT_SHARE = 0.9
# `held_out=True` takes a tenth of the examples, if there are enough, and no more than it needs.
AUTOMATIC_MIN_EXAMPLES = 20
AUTOMATIC_MAX_HELD_OUT = 32


@dataclass(frozen=True)
class DataSplit:
    """A run's examples."""

    training: list[Example]
    held_out: list[Example]
    cut: int  # how many examples were over the length limit
    warnings: list[str]
    chat_format: dict[str, str]  # the template and thinking mode, if there are chats


async def read_split(
    reader: DatasetReader, examples: object, max_length: object, held_out: object
) -> DataSplit:
    """Read the examples, and divide them into those to train on and those held out.

    `held_out` is a share of the examples, True for a fitting share, or other examples.
    """
    if isinstance(held_out, Real) and not isinstance(held_out, bool):
        held_out = number("held_out", held_out, 0, MAX_HELD_OUT_SHARE)
    dataset = await reader.read(examples, max_length)
    everything = dataset.examples
    cut = dataset.tally.cut
    chat_format = reader.chat_format if dataset.tally.has_chats else {}

    if not (held_out is None or isinstance(held_out, bool | float)):
        other = await reader.read(held_out, max_length)
        warnings = [Message("Of those held out, ", warning) for warning in other.warnings]
        return DataSplit(everything, other.examples, cut, dataset.warnings + warnings, chat_format)

    # The run's seed has no part in the choice, so that the losses of different runs compare.
    order = shuffled(len(everything), "held out")
    chosen = set(order[: _held_out_count(held_out, len(everything))])
    training = [example for index, example in enumerate(everything) if index not in chosen]
    measured = [everything[index] for index in sorted(chosen)]
    return DataSplit(training, measured, cut, dataset.warnings, chat_format)


def _held_out_count(held_out: bool | float | None, total: int) -> int:
    if held_out is True:
        return min(total // 10, AUTOMATIC_MAX_HELD_OUT) if total >= AUTOMATIC_MIN_EXAMPLES else 0
    # Rounded first, or 0.07 of 100 would be 7.000000000000001 and so 8.
    count = math.ceil(round((held_out or 0) * total, 6))
    return min(count, total - 1)


@lru_cache(maxsize=2)  # a batch may span two epochs
def shuffled(count: int, seed: str) -> list[int]:
    """The numbers below `count`, in an order that depends only on the seed."""
    return random.Random(seed).sample(range(count), count)
