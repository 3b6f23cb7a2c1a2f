"""Reads an input's examples for one model: checked, encoded and cut to length."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from rwkv_web.errors import Detail, FileError, OptionError, Reason, RwkvError
from rwkv_web.loaded import LoadedModel
from rwkv_web.serving.options import OptionReader, integer
from rwkv_web.serving.requests import CHAT_DEFAULTS, Defaults
from rwkv_web.sources import DownloadOptions, FileSource, Source
from rwkv_web.text.templates import TEMPLATES, THINKING
from rwkv_web.tuning.datasets import limits
from rwkv_web.tuning.datasets.encoding import (
    encode_chat,
    encode_slices,
    encode_text,
    encode_text_pair,
)
from rwkv_web.tuning.datasets.files.binidx import Binidx
from rwkv_web.tuning.datasets.files.json_rows import PlacedRow, is_json, read_json_rows
from rwkv_web.tuning.datasets.files.text import read_slices, split_into_windows
from rwkv_web.tuning.datasets.inputs import (
    JsonFile,
    OpenInput,
    RowList,
    TextFile,
    TextFolder,
    open_input,
)
from rwkv_web.tuning.datasets.place import Place, errors_at
from rwkv_web.tuning.datasets.rows import (
    ChatPair,
    ChatRow,
    ChatSettings,
    Content,
    TextPair,
    read_row,
)
from rwkv_web.tuning.datasets.string_pairs import count_string_pairs
from rwkv_web.tuning.datasets.tally import Entry, Tally
from rwkv_web.tuning.example import Example, Pair, Sample

READER_OPTIONS = ("template", "thinking", "system", "choices")
YIELD_SECONDS = 0.05  # of work, after which other tasks get a turn and this one can be cancelled


@dataclass(frozen=True)
class Dataset:
    """All the examples of an input, in memory."""

    entries: list[Entry]
    tally: Tally
    warnings: list[str]

    @property
    def examples(self) -> list[Sample]:
        return [entry.example for entry in self.entries]


class DatasetReader:
    """Reads examples with a model's vocabulary, and in its chat format unless given another.

    A model without a tokenizer can still read token ids.
    """

    def __init__(
        self,
        model: LoadedModel,
        rewrite_row: Callable[[object], object] = lambda row: row,
        /,
        **settings: object,
    ) -> None:
        """`settings` has the caller's values for any of `READER_OPTIONS`."""
        model.runner.check_alive()
        defaults = CHAT_DEFAULTS | model.defaults
        options = OptionReader(settings)
        self.chat_format = {
            "template": options.choice("template", defaults["template"], TEMPLATES),
            "thinking": options.choice("thinking", defaults["thinking"], THINKING),
        }
        self.system = options.text("system", "").strip()
        self._choices = options.flag("choices")
        self._rewrite_row = rewrite_row
        self._model = model
        self._spec = model.spec

    def open(self, examples: object) -> AbstractAsyncContextManager[OpenInput]:
        """Open an input for `stream`."""
        return open_input(examples, DownloadOptions(self._model.base.cache_downloads))

    async def read(self, examples: object, max_length: object = None) -> Dataset:
        """All the examples at once, within the limits for tuning."""
        if max_length is None:
            max_length = limits.DEFAULT_LENGTH
        tally = Tally(integer("max_length", max_length, 2, limits.MAX_LENGTH))
        async with self.open(examples) as data:
            await _check_size(data, self._choices)
            entries = []
            tokens = 0
            async for entry in self.stream(data, tally):
                entries.append(entry)
                tokens += sum(len(side.tokens) for side in entry.example.sides)
                if tokens > limits.MAX_TOKENS:
                    raise _too_much(data, f"{limits.MAX_TOKENS:,} tokens")
            return Dataset(entries, tally, data.warnings + tally.warnings)

    async def stream(self, data: OpenInput, tally: Tally) -> AsyncIterator[Entry]:
        """The entries with something to score, in constant memory. `tally` has the length limit."""
        last_yield = time.monotonic()
        async for entry in self._read_entries(data, tally):
            tally.count(entry)
            if 0 < tally.pairs < tally.examples:
                raise _mixed_kinds(data, entry)
            if entry.example.targets:
                yield entry
            if time.monotonic() - last_yield > YIELD_SECONDS:
                await asyncio.sleep(0)
                last_yield = time.monotonic()
        if not tally.examples:
            explanation = [part for warning in tally.warnings for part in (" ", warning)]
            parts = explanation or [" Give an example."]
            raise _input_error(data, "has nothing to score.", *parts, reason="no-examples")

    def _read_entries(self, data: OpenInput, tally: Tally) -> AsyncIterator[Entry]:
        match data.contents:
            case RowList() | JsonFile() as rows:
                return self._read_rows(rows, tally)
            case TextFile(source):
                return self._read_text(source, tally.max_length)
            case TextFolder(sources):
                return self._read_folder(sources, tally)
            case Binidx() as binidx:
                return self._read_binidx(binidx, tally.max_length)

    async def _read_rows(self, rows: RowList | JsonFile, tally: Tally) -> AsyncIterator[Entry]:
        limit = tally.max_length
        strings = await count_string_pairs(_placed_rows(rows, self._choices))
        tally.add_warning(strings.warning)
        settings = ChatSettings(self.chat_format["template"], self.system, strings.are_texts)
        async for place, value in _placed_rows(rows, self._choices):
            with errors_at(place):
                row = read_row(self._rewrite_row(value), self._spec.vocab, settings)
                whole = self._encode(row.content, limit)
                sides = [self._checked(side.slice(0, limit)) for side in whole.sides]
            tally.count_row(row)
            example = Pair(*sides) if isinstance(whole, Pair) else sides[0]
            is_cut = limit is not None and any(len(side.tokens) > limit for side in whole.sides)
            yield Entry(example, place.label, is_cut, system=row.system)

    def _encode(self, content: Content, max_length: int | None) -> Sample:
        if isinstance(content, Example | Pair):
            return content
        tokenizer = self._model.require_tokenizer()
        defaults = Defaults(self.chat_format)
        match content:
            case str():
                return encode_text(content, tokenizer)
            case TextPair():
                return encode_text_pair(content, tokenizer)
            case ChatRow():
                return encode_chat(content, tokenizer, defaults, max_length)
            case ChatPair(chosen, rejected):
                return Pair(
                    encode_chat(chosen, tokenizer, defaults, max_length, rival=rejected),
                    encode_chat(rejected, tokenizer, defaults, max_length, rival=chosen),
                )

    async def _read_text(self, source: Source, max_length: int | None) -> AsyncIterator[Entry]:
        """One long text. It may be a part of a longer one, so no token is added to end it."""
        with errors_at(Place("the text", source.name, "row", 1)):
            pieces = encode_slices(read_slices(source), self._model.require_tokenizer())
            number = 0
            async for tokens in split_into_windows(pieces, max_length):
                number += 1
                example = self._checked(Example.whole(tokens))
                yield Entry(example, f"part {number}", continues=number > 1 and not max_length)

    async def _read_folder(self, sources: list[Source], tally: Tally) -> AsyncIterator[Entry]:
        for source in sources:
            if await is_json(source):
                entries = self._read_rows(JsonFile(source), tally)
            else:
                place = Place("the text", source.name, "row", 1)
                pieces = self._encode_whole_text(source)
                entries = self._read_document(pieces, place, source.name, tally.max_length)
            async for entry in entries:
                yield entry
            if isinstance(source, FileSource):
                source.close()  # it reopens when read, and a folder may outnumber the handles

    async def _encode_whole_text(self, source: Source) -> AsyncIterator[list[int]]:
        """The tokens that `encode_text` gives, in pieces."""
        tokenizer = self._model.require_tokenizer()
        last_token = None
        async for tokens in encode_slices(read_slices(source), tokenizer):
            last_token = tokens[-1] if tokens else last_token
            yield tokens
        if last_token is not None and last_token not in tokenizer.end_ids:
            yield list(tokenizer.end_ids[:1])

    async def _read_binidx(self, binidx: Binidx, max_length: int | None) -> AsyncIterator[Entry]:
        for index in range(binidx.document_count):
            label = f"text {index + 1}"
            place = Place(label, binidx.tokens.name, "row", index + 1)
            pieces = binidx.read_document(index)
            async for entry in self._read_document(pieces, place, label, max_length):
                yield entry

    async def _read_document(
        self, pieces: AsyncIterator[list[int]], place: Place, label: str, max_length: int | None
    ) -> AsyncIterator[Entry]:
        """One text among several. A long one is split into windows, so that none of it is lost."""
        number = 0
        with errors_at(place):
            async for tokens in split_into_windows(pieces, max_length):
                number += 1
                self._check_ids(tokens)
                example = self._checked(Example.whole(tokens))
                part = label if number == 1 else f"{label}, part {number}"
                yield Entry(example, part, continues=number > 1 and not max_length)
        if number == 0:
            yield Entry(Example.whole([]), label)

    def _check_ids(self, tokens: list[int]) -> None:
        for token in (min(tokens), max(tokens)):
            if not 0 <= token < self._spec.vocab:
                raise OptionError(
                    f"Token id {token} is outside this model's 0 to {self._spec.vocab - 1}. "
                    "Encode the data with this model's vocabulary."
                )

    def _checked(self, example: Example) -> Example:
        """The example up to its last scored token, if the model can predict all that are scored."""
        highest = example.tokens[example.scored].max(initial=0)
        if highest >= self._spec.outputs:
            raise OptionError(
                f"It has the token {highest}, and this model predicts only ids below "
                f"{self._spec.outputs}."
            )
        end = example.inputs + 1 if example.targets else 0
        # Copies, so that what is cut off can be freed.
        return Example(example.tokens[:end].copy(), example.scored[:end].copy())


async def _placed_rows(rows: RowList | JsonFile, choices: bool) -> AsyncIterator[PlacedRow]:
    if isinstance(rows, JsonFile):
        async for row in read_json_rows(rows.source, choices):
            yield row
    else:
        for index, value in enumerate(rows.rows):
            yield Place(f"examples[{index}]", None, "row", index + 1), value


async def _check_size(data: OpenInput, choices: bool) -> None:
    """Refuse too much data before any of it is tokenized, which is the slow part."""
    if data.size > limits.MAX_FILE_BYTES:
        details = {"size": data.size, "limit": limits.MAX_FILE_BYTES, "unit": "bytes"}
        raise _too_much(data, f"{limits.MAX_FILE_BYTES >> 20} MiB", "too-long", details)
    match data.contents:
        case RowList(rows):
            count = len(rows)
        case JsonFile(source):
            count = sum([1 async for _ in read_json_rows(source, choices)])
        case TextFolder(sources):
            count = len(sources)
        case Binidx() as binidx:
            count = binidx.document_count
        case TextFile():
            count = 1
    if count > limits.MAX_EXAMPLES:
        raise _too_much(data, f"{limits.MAX_EXAMPLES:,} examples")


def _too_much(
    data: OpenInput,
    limit: str,
    reason: Reason | None = None,
    details: Mapping[str, Any] | None = None,
) -> RwkvError:
    problem = f"has over {limit}, the limit for tuning. Use a part of it."
    return _input_error(data, problem, reason=reason, **(details or {}))


def _mixed_kinds(data: OpenInput, entry: Entry) -> RwkvError:
    kind = "pair" if isinstance(entry.example, Pair) else "ordinary example"
    return _input_error(
        data,
        f"mixes pairs of a chosen and a rejected reply with ordinary examples: {entry.place} is "
        f"the first {kind}. The two kinds have different losses, so give one kind at a time.",
        reason=None,
    )


def _input_error(
    data: OpenInput, *problem: str, reason: Reason | None, **details: Detail
) -> RwkvError:
    """An error about the input as a whole. `problem` goes on from its name."""
    if data.name is None:
        return OptionError("The list of examples ", *problem, reason=reason, **details)
    return FileError(f"{data.name} ", *problem, reason=reason, file=data.name, **details)
