"""Examples as the model will see them, with the scored parts marked."""

import codecs
from dataclasses import dataclass
from itertools import groupby

from rwkv_web.serving.options import integer
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.examples import ExampleReader, PlacedExample

END_MARK = "␃"
MAX_SHOWN = 1000


@dataclass(frozen=True)
class ShownPart:
    text: str
    scored: bool


@dataclass(frozen=True)
class ShownExample:
    place: str  # "line 3", "examples[2]", or "part 5" of a text file
    tokens: int
    cut: bool
    parts: list[ShownPart]


@dataclass(frozen=True)
class Preview:
    examples: int
    tokens: int
    scored: int
    longest: int
    cut: int
    skipped: int
    warnings: list[str]
    shown: list[ShownExample]


async def preview(
    reader: ExampleReader, what: object, max_length: object, first: int, count: int
) -> Preview:
    first, count = integer("first", first, 0, 2**31 - 1), integer("count", count, 0, MAX_SHOWN)
    examples, tokenizer = await reader.read(what, max_length), reader.tokenizer
    lengths, tally = [len(example.tokens) for example in examples.items], examples.tally
    return Preview(
        examples=tally.examples,
        tokens=sum(lengths),
        scored=tally.scored,
        longest=max(lengths),
        cut=tally.cut,
        skipped=tally.skipped,
        warnings=tally.warnings,
        shown=[_shown(entry, tokenizer) for entry in examples.entries[first : first + count]],
    )


def _shown(entry: PlacedExample, tokenizer: Tokenizer | None) -> ShownExample:
    """A character that spans two parts is shown in the later one."""
    decoder, parts = codecs.getincrementaldecoder("utf-8")("replace"), []
    pairs = zip(entry.example.tokens.tolist(), entry.example.scored.tolist(), strict=True)
    for scored, run in groupby(pairs, lambda pair: pair[1]):
        if text := decoder.decode(b"".join(_spelling(token, tokenizer) for token, _ in run)):
            parts.append(ShownPart(text, scored))
    return ShownExample(entry.place, len(entry.example.tokens), entry.cut, parts)


def _spelling(token: int, tokenizer: Tokenizer | None) -> bytes:
    if tokenizer and token in tokenizer.end_ids:
        return END_MARK.encode()
    known = tokenizer.token_bytes[token : token + 1] if tokenizer else ()
    return b"".join(known) or b"[%d]" % token
