"""The examples of one run, split into those to train on and those held out to measure on."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from numbers import Real

from rwkv_web.errors import Message, Option, OptionError
from rwkv_web.serving.options import number
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.example import Pair, Sample

MAX_HELD_OUT_SHARE = 0.9
# `held_out=True` takes a tenth of the examples, if there are enough, and no more than it needs.
AUTOMATIC_MIN_EXAMPLES = 20
AUTOMATIC_MAX_HELD_OUT = 32
# Of pairs it takes a fifth of the prompts: a pair gives only one figure, where a reply gives many.
AUTOMATIC_MIN_PROMPTS = 10


@dataclass(frozen=True)
class DataSplit:
    """A run's examples."""

    training: list[Sample]
    held_out: list[Sample]
    cut: int  # how many examples were over the length limit
    warnings: list[str]
    chat_format: dict[str, str]  # the template and thinking mode, if there are chats

    @property
    def has_pairs(self) -> bool:
        return isinstance(self.training[0], Pair)

    @cached_property
    def training_pairs(self) -> list[Pair]:
        return [sample for sample in self.training if isinstance(sample, Pair)]

    @cached_property
    def held_out_prompts(self) -> int:
        """How many held-out examples there are, if the pairs of one prompt count as one."""
        return len(_groups(self.held_out))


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
    chat_format = reader.chat_format if dataset.tally.chats else {}

    if not (held_out is None or isinstance(held_out, bool | float)):
        other = await reader.read(held_out, max_length)
        if bool(other.tally.pairs) != bool(dataset.tally.pairs):
            kind = "pairs of a chosen and a rejected reply" if dataset.tally.pairs else "no pairs"
            raise OptionError(
                "The examples are ", kind, ". Give ", Option("held_out"), " the same."
            )
        warnings = [Message("Of those held out, ", warning) for warning in other.warnings]
        return DataSplit(everything, other.examples, cut, dataset.warnings + warnings, chat_format)

    # The run's seed has no part in the choice, so that the losses of different runs compare.
    groups = _groups(everything)
    count = _held_out_count(held_out, len(groups), are_pairs=bool(dataset.tally.pairs))
    order = shuffled(len(groups), "held out")
    chosen = {index for number in order[:count] for index in groups[number]}
    training = [example for index, example in enumerate(everything) if index not in chosen]
    measured = [everything[index] for index in sorted(chosen)]
    return DataSplit(training, measured, cut, dataset.warnings, chat_format)


def _groups(examples: Sequence[Sample]) -> list[list[int]]:
    """The indices of the examples, in the groups that must stay on one side of a split.

    Pairs belong together if they share a prompt or a whole side. The second matters where the
    prompt is only known as the start that two texts have in common.
    """
    parents = list(range(len(examples)))  # a union-find forest

    def root_of(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_with: dict[bytes, int] = {}
    for index, pair in enumerate(examples):
        if isinstance(pair, Pair):
            for tokens in (pair.chosen.prompt, pair.chosen.tokens, pair.rejected.tokens):
                first = first_with.setdefault(sha256(tokens.data).digest(), index)
                parents[root_of(index)] = root_of(first)

    groups: dict[int, list[int]] = {}
    for index in range(len(examples)):
        groups.setdefault(root_of(index), []).append(index)
    return list(groups.values())


def _held_out_count(held_out: bool | float | None, total: int, are_pairs: bool) -> int:
    if held_out is True and are_pairs:
        return min(total // 5, AUTOMATIC_MAX_HELD_OUT) if total >= AUTOMATIC_MIN_PROMPTS else 0
    if held_out is True:
        return min(total // 10, AUTOMATIC_MAX_HELD_OUT) if total >= AUTOMATIC_MIN_EXAMPLES else 0
    # Rounded first, or 0.07 of 100 would be 7.000000000000001 and so 8.
    count = math.ceil(round((held_out or 0) * total, 6))
    return min(count, total - 1)


@lru_cache(maxsize=2)  # a batch may span two epochs
def shuffled(count: int, seed: str) -> list[int]:
    """The numbers below `count`, in an order that depends only on the seed."""
    return random.Random(seed).sample(range(count), count)
