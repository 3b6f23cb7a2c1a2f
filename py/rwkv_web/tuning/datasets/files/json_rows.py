"""JSON and JSONL files, read as rows that know their place."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.safe_json import check_depth, parse_json
from rwkv_web.sources import Source
from rwkv_web.tuning.datasets.files.chat_export import is_chat_export, read_chat_export
from rwkv_web.tuning.datasets.files.text import read_slices
from rwkv_web.tuning.datasets.limits import MAX_FILE_BYTES, MAX_LINE_CHARACTERS
from rwkv_web.tuning.datasets.place import Place, errors_at
from rwkv_web.tuning.datasets.rows import check_wrapper, is_example, is_message

PlacedRow = tuple[Place, Any]

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_WRAPPER_KEYS = ("data", "examples", "train")

# An object with a quoted key, perhaps inside one or two arrays; or an array of strings.
_JSON_START = re.compile(r'\s*((\[\s*){0,2}\{\s*"|\[\s*"(\\.|[^"\\\n])*+"\s*[,\]])')
# An array, or an object whose first line leaves it open. Anything else has a value on each line.
_MULTILINE_START = re.compile(r"\s*(\[|[^\n]*[{\[,][ \t]*\n)")
# Files that were joined end to end have byte-order marks between their values.
_SEPARATORS = re.compile(r"[\s,\ufeff]*")
# Not strict, so that a string may hold a raw tab or line end.
_DECODER = json.JSONDecoder(strict=False)


async def is_json(source: Source) -> bool:
    """Whether a file holds JSON, by its content too: a Blob has no name, and Notepad adds .txt."""
    if source.name.lower().endswith(_JSON_ENDINGS):
        return True
    return bool(_JSON_START.match(await _first_slice(source)))


async def read_json_rows(source: Source, choices: bool) -> AsyncIterator[PlacedRow]:
    """Every row of the file. JSONL is streamed, and other JSON is read whole.

    With `choices`, an export of chats gives the pairs that its user chose between.
    """
    if _MULTILINE_START.match(await _first_slice(source)):
        values = _read_multiline_values(source)
    else:
        values = _read_line_values(source)
    async for place, value in values:
        with errors_at(place):
            rows = _unwrap(place, value, choices)
        for row in rows:
            yield row


def _unwrap(place: Place, value: Any, choices: bool) -> list[PlacedRow]:
    """The rows in one JSON value. An export of chats holds many, and so does `{"data": [...]}`."""
    if isinstance(value, str):
        return [(place, {"text": value})]
    if is_chat_export(value):
        chats = read_chat_export(value, choices)
        return [(Place(f"chat {n}", place.file, "row", n), row) for n, row in chats]
    if isinstance(value, dict) and not is_example(value):
        for key in _WRAPPER_KEYS:
            if isinstance(value.get(key), list):
                check_wrapper({name: each for name, each in value.items() if name != key})
                rows = enumerate(value[key], 1)
                return [(Place(f"example {n}", place.file, "row", n), row) for n, row in rows]
    return [(place, value)]


async def _read_line_values(source: Source) -> AsyncIterator[PlacedRow]:
    async for number, line in _read_lines(source):
        text = line.strip(" \t,\ufeff")
        if not text:
            continue
        try:
            value = parse_json(text, strict=False)
        except ValueError as error:
            raise _not_json(source, number, error) from None
        yield Place(f"line {number}", source.name, "line", number), value


async def _read_lines(source: Source) -> AsyncIterator[tuple[int, str]]:
    number = 1
    unfinished = ""
    async for text in read_slices(source):
        # Not `splitlines`, which would also split a string at U+2028.
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            yield number, line
            number += 1
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise FileError(
                f"In {source.name}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Put each example on a line of its own.",
                reason="too-long",
                size=len(unfinished),
                limit=MAX_LINE_CHARACTERS,
                unit="characters",
            )
    yield number, unfinished


async def _read_multiline_values(source: Source) -> AsyncIterator[PlacedRow]:
    if source.size > MAX_FILE_BYTES:
        raise FileError(
            f"{source.name} is one JSON value of over {MAX_FILE_BYTES >> 20} MiB, which is the "
            "limit. Save it as JSONL, with an example on each line.",
            reason="too-long",
            size=source.size,
            limit=MAX_FILE_BYTES,
            unit="bytes",
        )
    text = "".join([part async for part in read_slices(source)])
    line = 1
    counted_to = 0
    try:
        check_depth(text)
        for offset, item_number, value in _scan_values(text):
            line += text.count("\n", counted_to, offset)
            counted_to = offset
            label = f"line {line} (example {item_number})" if item_number else f"line {line}"
            yield Place(label, source.name, "line", line), value
    except ValueError as error:
        raise _not_json(source, getattr(error, "lineno", line), error) from None


def _scan_values(text: str) -> Iterator[tuple[int, int | None, Any]]:
    """Each top-level value, or each item of a top-level array: its offset, its number, and it.

    The array is taken apart here, since the parser would not say where its items begin.
    """
    items_read: int | None = None  # None outside an array
    offset = _skip_separators(text, 0)
    while offset < len(text):
        if items_read is not None and text[offset] == "]":
            items_read = None
            end = offset + 1
        elif items_read is None and text[offset] == "[" and not _is_list_of_messages(text, offset):
            items_read = 0
            end = offset + 1
        else:
            value, end = _DECODER.raw_decode(text, offset)
            if items_read is not None:
                items_read += 1
            yield offset, items_read, value
        offset = _skip_separators(text, end)
    if items_read is not None:
        raise json.JSONDecodeError("The file ends inside an array", text, offset)


def _is_list_of_messages(text: str, offset: int) -> bool:
    """Whether the array at `offset` is one chat, and not a list of examples."""
    first_item = _skip_separators(text, offset + 1)
    if not text.startswith("{", first_item):
        return False
    value, _ = _DECODER.raw_decode(text, first_item)
    return is_message(value)


def _skip_separators(text: str, offset: int) -> int:
    separators = _SEPARATORS.match(text, offset)
    return separators.end() if separators else offset


async def _first_slice(source: Source) -> str:
    return await anext(read_slices(source), "")


def _not_json(source: Source, line: int, error: ValueError) -> FileError:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
    else:  # too deep, or a number too long, whose advice after the colon is for programmers
        cause = str(error).partition(":")[0]
    return FileError(
        f"In {source.name}, line {line} is not JSON: {cause}. Correct or remove it.",
        reason="bad-row",
        file=source.name,
        place="line",
        number=line,
    )
