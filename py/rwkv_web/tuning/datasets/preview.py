"""Examples as the model will see them, with the scored parts marked."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from rwkv_web.loaded import LoadedModel
from rwkv_web.serving.options import integer
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.datasets.reader import DatasetReader
from rwkv_web.tuning.datasets.tally import Entry
from rwkv_web.tuning.example import Example, Pair, common_length

END_OF_TEXT_MARK = "␃"
MAX_SHOWN = 1000


@dataclass(frozen=True)
class ShownPart:
    """A stretch of an example in which every token is scored, or none is."""

    text: str
    scored: bool


@dataclass(frozen=True)
class ShownExample:
    """One example of a preview, as text in scored and unscored parts."""

    place: str  # "line 3", "examples[2]", "story.txt", or "part 5" of a text file
    tokens: int  # of a pair, in its longer side
    cut: bool
    parts: list[ShownPart]  # of a pair, its prompt
    chosen: list[ShownPart] | None = None  # what follows the prompt of a pair
    rejected: list[ShownPart] | None = None


@dataclass(frozen=True)
class Preview:
    """Counts over all the examples, and a few of them as text."""

    examples: int
    pairs: int  # all of the examples, or none
    chats: int
    system: str | None  # the system prompt of all the chats. None if they differ, or there is none.
    tokens: int
    scored: int
    longest: int
    cut: int
    skipped: int
    warnings: list[str]
    shown: list[ShownExample]


async def preview(
    model: LoadedModel,
    examples: object,
    *,
    max_length: object,
    reading: Mapping[str, object],
    first: int,
    count: int,
) -> Preview:
    """Read all the examples as tuning would, and show `count` of them from number `first`."""
    first = integer("first", first, 0, 2**31 - 1)
    count = integer("count", count, 0, MAX_SHOWN)
    dataset = await DatasetReader(model, **reading).read(examples, max_length)
    lengths = [len(side.tokens) for example in dataset.examples for side in example.sides]
    shown = dataset.entries[first : first + count]
    return Preview(
        examples=dataset.tally.examples,
        pairs=dataset.tally.pairs,
        chats=dataset.tally.chats,
        system=dataset.tally.system,
        tokens=sum(lengths),
        scored=dataset.tally.scored_tokens,
        longest=max(lengths),
        cut=dataset.tally.cut,
        skipped=dataset.tally.skipped,
        warnings=dataset.warnings,
        shown=[_show(entry, model.base.tokenizer) for entry in shown],
    )


def _show(entry: Entry, tokenizer: Tokenizer | None) -> ShownExample:
    example = entry.example
    length = max(len(side.tokens) for side in example.sides)
    if not isinstance(example, Pair):
        return ShownExample(entry.place, length, entry.cut, _parts(example, tokenizer))
    start = common_length(example.chosen.prompt, example.rejected.prompt)
    prompt = _parts(example.chosen.slice(0, start), tokenizer)
    chosen, rejected = (_parts(side.slice(start), tokenizer) for side in example.sides)
    return ShownExample(entry.place, length, entry.cut, prompt, chosen, rejected)


def _parts(example: Example, tokenizer: Tokenizer | None) -> list[ShownPart]:
    # Incremental, so that a character whose bytes span two parts is shown in the later one.
    # A window of a long text may begin inside a character, which is shown as U+FFFD.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tokens = zip(example.tokens.tolist(), example.scored.tolist(), strict=True)
    parts = []
    for scored, run in groupby(tokens, key=lambda pair: pair[1]):
        text = decoder.decode(b"".join(_token_bytes(token, tokenizer) for token, _ in run))
        if text:
            parts.append(ShownPart(text, scored))
    return parts


def _token_bytes(token: int, tokenizer: Tokenizer | None) -> bytes:
    """A token's text, or its id in brackets if it has none."""
    if tokenizer and token in tokenizer.end_ids:
        return END_OF_TEXT_MARK.encode()
    if tokenizer and token < len(tokenizer.token_bytes) and tokenizer.token_bytes[token]:
        return tokenizer.token_bytes[token]
    return b"[%d]" % token
