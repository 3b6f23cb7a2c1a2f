"""Reads the `examples` option: a file or a list of rows, checked, encoded and cut to length."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rwkv_web.checkpoint import Spec
from rwkv_web.errors import FileError, OptionError
from rwkv_web.notices import some_of
from rwkv_web.serving.options import OptionReader, integer, wrong
from rwkv_web.sources import Source, open_sources, reading_through
from rwkv_web.text.templates import TEMPLATES, THINKING
from rwkv_web.text.tokenizers import Tokenizer
from rwkv_web.tuning.data_files import MAX_FILE_BYTES, holds_json, is_message, slices_of, values_of
from rwkv_web.tuning.encoding import encode_chat, encode_slices, encode_text
from rwkv_web.tuning.example import MAX_LENGTH, Example
from rwkv_web.tuning.rows import ChatRow, read_row, unwrapped

DEFAULT_LENGTH = 1024  # tokens, as RWKV-PEFT's context
MAX_EXAMPLES = 200_000  # rows to tune on
MAX_TOKENS = 64 << 20
BREATH_SECONDS = 0.05  # of work, between chances to be cancelled

Data = Source | Sequence[Any]


@dataclass(frozen=True)
class PlacedExample:
    example: Example
    place: str
    cut: bool = False
    continues: bool = False  # the text of the entry before, whose last token is this one's first


@dataclass
class Tally:
    examples: int = 0
    scored: int = 0  # tokens
    cut: int = 0
    skipped: int = 0
    max_length: int | None = None
    first_skipped: list[str] = field(default_factory=list)

    def keeps(self, entry: PlacedExample) -> bool:
        if targets := entry.example.targets:
            self.examples += not entry.continues
            self.scored, self.cut = self.scored + targets, self.cut + entry.cut
        elif not entry.continues:
            self.skipped += 1
            self.first_skipped += [entry.place] * (self.skipped <= 3)
        return bool(targets)

    @property
    def warnings(self) -> list[str]:
        of = f"of {self.examples + self.skipped:,} examples"
        within = f" in the first {self.max_length:,} tokens" if self.max_length else ""
        places = some_of(self.first_skipped) + (" and more" if self.skipped > 3 else "")
        cut = (
            f"{self.cut:,} {of} {'was' if self.cut == 1 else 'were'} cut to "
            f"{self.max_length or 0:,} tokens. A higher `max_length` keeps more."
        )
        skipped = (
            f"{self.skipped:,} {of} had nothing to score{within}, and "
            f"{'was' if self.skipped == 1 else 'were'} left out: {places}."
        )
        return [cut] * bool(self.cut) + [skipped] * bool(self.skipped)


@dataclass(frozen=True)
class Examples:
    entries: list[PlacedExample]
    tally: Tally

    @property
    def items(self) -> list[Example]:
        return [entry.example for entry in self.entries]


class ExampleReader:
    """`tokenizer` is an error for a model that has none, which can still read token ids."""

    def __init__(
        self,
        spec: Spec,
        tokenizer: Tokenizer | OptionError,
        defaults: Mapping[str, Any],
        template: object = None,
        thinking: object = None,
    ) -> None:
        options = OptionReader({"template": template, "thinking": thinking})
        self._template = options.choice("template", defaults["template"], TEMPLATES)
        self._thinking = options.choice("thinking", defaults["thinking"], THINKING)
        self._spec, self._tokenizer = spec, tokenizer

    @property
    def tokenizer(self) -> Tokenizer | None:
        return None if isinstance(self._tokenizer, OptionError) else self._tokenizer

    async def read(self, what: object, max_length: object = None) -> Examples:
        """All at once, to tune on."""
        length = DEFAULT_LENGTH if max_length is None else max_length
        tally = Tally(max_length=integer("max_length", length, 2, MAX_LENGTH))
        async with open_data(what) as data:
            await self._check_size(data)
            entries, tokens = [], 0
            async for entry in self.entries(data, tally):
                entries.append(entry)
                if (tokens := tokens + len(entry.example.tokens)) > MAX_TOKENS:
                    raise _too_much(data, f"over {MAX_TOKENS:,} tokens")
            return Examples(entries, tally)

    async def entries(self, data: Data, tally: Tally) -> AsyncIterator[PlacedExample]:
        """Those with something to score, in constant memory. `tally` says where they are cut."""
        breath = time.monotonic()
        is_text = isinstance(data, Source) and not await holds_json(data)
        async for entry in (self._of_text if is_text else self._of_rows)(data, tally.max_length):
            if tally.keeps(entry):
                yield entry
            if time.monotonic() - breath > BREATH_SECONDS:
                await asyncio.sleep(0)
                breath = time.monotonic()
        if not tally.examples:
            why = "".join(f" {warning}" for warning in tally.warnings) or " Give an example."
            raise _error(data, f"{_name(data)} has nothing to score.{why}")

    async def _check_size(self, data: Data) -> None:
        """Before any tokenizing, which is the slow part."""
        if not isinstance(data, Source):
            count = len(data)
        elif data.size > MAX_FILE_BYTES:
            raise _too_much(data, f"over {MAX_FILE_BYTES >> 20} MiB")
        else:
            count = sum([1 async for _ in _rows(data)]) if await holds_json(data) else 1
        if count > MAX_EXAMPLES:
            raise _too_much(data, f"over {MAX_EXAMPLES:,} examples")

    async def _of_rows(self, data: Data, length: int | None) -> AsyncIterator[PlacedExample]:
        async for place, value in _rows(data):
            with _naming(data, place):
                row = read_row(value, self._spec.vocab, self._template)
                if isinstance(row, ChatRow):
                    style = TEMPLATES[self._template], self._thinking
                    whole = encode_chat(row, self._need_tokenizer(), *style, length or math.inf)
                elif isinstance(row, str):
                    whole = encode_text(row, self._need_tokenizer())
                else:
                    whole = Example.whole(row)
                kept = self._checked(whole.tokens[:length], whole.scored[:length])
            yield PlacedExample(kept, place, cut=len(whole.tokens) > (length or math.inf))

    async def _of_text(self, data: Any, length: int | None) -> AsyncIterator[PlacedExample]:
        """In windows of `length`, or in parts. Each begins with the token that ended the last."""
        held: list[int] = []
        count = 0

        def entry(tokens: list[int]) -> PlacedExample:
            nonlocal count
            whole, count = Example.whole(tokens), count + 1
            kept = self._checked(whole.tokens, whole.scored)
            return PlacedExample(kept, f"part {count}", continues=count > 1 and not length)

        with _naming(data, "the text"):
            async for tokens in encode_slices(slices_of(data), self._need_tokenizer()):
                held, start = held + tokens, 0
                while len(held) - start >= (size := length or max(len(held), 2)):
                    yield entry(held[start : start + size])
                    start += size - 1
                held = held[start:]
            if len(held) > 1:
                yield entry(held)

    def _checked(self, tokens: Any, scored: Any) -> Example:
        """Without what follows the last scored token."""
        end = int(np.flatnonzero(scored).max(initial=-1)) + 1
        if (highest := tokens[scored].max(initial=0)) >= self._spec.outputs:
            raise OptionError(
                f"It has the token {highest}, and this model predicts only ids below "
                f"{self._spec.outputs}."
            )
        return Example(tokens[:end].copy(), scored[:end].copy())

    def _need_tokenizer(self) -> Tokenizer:
        if isinstance(self._tokenizer, OptionError):
            raise OptionError(str(self._tokenizer))
        return self._tokenizer


@asynccontextmanager
async def open_data(what: object) -> AsyncIterator[Data]:
    if isinstance(what, list | tuple):
        yield [what] if what and is_message(what[0]) else what
        return
    if what is None or isinstance(what, Mapping):
        raise wrong("examples", "a file or a list of examples", what)
    with ExitStack() as files:
        for source in (sources := await open_sources(what)):
            files.callback(source.close)
        if len(sources) > 1:
            raise FileError("The examples are a folder of several files. Name one of them.")
        async with reading_through(sources):
            yield sources[0]


async def _rows(data: Data) -> AsyncIterator[tuple[str, Any]]:
    if not isinstance(data, Source):
        for index, value in enumerate(data):
            yield f"examples[{index}]", value
        return
    async for place, value in values_of(data):
        with _naming(data, place):
            rows = list(unwrapped(place, {"text": value} if isinstance(value, str) else value))
        for row in rows:
            yield row


@contextmanager
def _naming(data: Data, place: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        where = f"In {data.name}, {place}" if isinstance(data, Source) else place
        raise _error(data, f"{where} cannot be used. {error}") from None


def _too_much(data: Data, amount: str) -> Exception:
    return _error(data, f"{_name(data)} has {amount}, the limit for tuning. Use a part of it.")


def _error(data: Data, message: str) -> Exception:
    return FileError(message) if isinstance(data, Source) else OptionError(message)


def _name(data: Data) -> str:
    return data.name if isinstance(data, Source) else "The list of examples"
