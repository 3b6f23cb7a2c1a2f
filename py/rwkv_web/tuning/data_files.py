"""A file of examples as its JSON values, each with its line, or as the slices of one text."""

import codecs
import io
import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.safe_json import check_depth, parse_json
from rwkv_web.sources import Source

MAX_FILE_BYTES = 64 << 20  # of a file that is held whole: one to tune on, or a JSON array
MAX_LINE = 16 << 20  # characters
SLICE_BYTES = 256 << 10

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".arrow", ".xls", ".xlsx")
_JSON_START = re.compile(r'\s*((\[\s*){0,2}\{\s*"|\[\s*"(\\.|[^"\\\n])*+"\s*[,\]])')
# An array, or an object whose first line leaves it open. Anything else is a value to a line.
_DOCUMENT_START = re.compile(r"\s*(\[|[^\n]*[{\[,][ \t]*\n)")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


async def holds_json(source: Source) -> bool:
    """By its content too, since a Blob has no name and Notepad adds `.txt`."""
    name = source.name.lower()
    if name.endswith(_TABLE_ENDINGS):
        raise FileError(f"{source.name} is a table. Save it as JSONL, with an object for each row.")
    return name.endswith(_JSON_ENDINGS) or bool(_JSON_START.match(await _start(source)))


async def slices_of(source: Source) -> AsyncIterator[str]:
    """The text, with Unix line ends."""
    encoding = json.detect_encoding((await source.read(0, min(source.size, 4))).tobytes())
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    for start in range(0, source.size, SLICE_BYTES):
        size = min(SLICE_BYTES, source.size - start)
        try:
            text = decoder.decode(
                (await source.read(start, size)).tobytes(), final=start + size == source.size
            )
        except UnicodeDecodeError as error:
            raise _not_text(source, line + error.object.count(b"\n", 0, error.start)) from None
        if "\0" in text:
            raise _not_text(source, line + text.count("\n", 0, text.index("\0")))
        line += text.count("\n")
        yield text


async def values_of(source: Source) -> AsyncIterator[tuple[str, Any]]:
    """JSONL's values or an array's, each after its place."""
    if not _DOCUMENT_START.match(await _start(source)):
        async for number, line in _lines(source):
            if line := line.strip(" \t,\ufeff"):
                try:
                    value = parse_json(line, strict=False)
                except ValueError as error:
                    raise _not_json(source, number, error) from None
                yield f"line {number}", value
        return
    if source.size > MAX_FILE_BYTES:
        raise FileError(
            f"{source.name} is one JSON value of over {MAX_FILE_BYTES >> 20} MiB, which is the "
            "limit. Save it as JSONL, with an example on each line."
        )
    for entry in _in_document("".join([text async for text in slices_of(source)]), source):
        yield entry


def is_message(value: object) -> bool:
    return isinstance(value, dict) and any(str(key).lower() in ("role", "from") for key in value)


def _in_document(text: str, source: Source) -> Iterator[tuple[str, Any]]:
    """An array is taken apart here, since the parser would not say where its items begin."""
    parse = json.JSONDecoder(strict=False).raw_decode
    at, line, counted, item = 0, 1, 0, 0  # `item` counts from 1 inside an array
    try:
        check_depth(text)
        while (at := _skip(text, at)) < len(text):
            line, counted = line + text.count("\n", counted, at), at
            if item and text[at] == "]":
                at, item = at + 1, 0
            elif not item and text[at] == "[" and not _opens_chat(text, at, parse):
                at, item = at + 1, 1
            else:
                value, at = parse(text, at)
                yield f"line {line} (example {item})" if item else f"line {line}", value
                item += bool(item)
        if item:
            raise json.JSONDecodeError("The file ends inside an array", text, at)
    except ValueError as error:
        raise _not_json(source, getattr(error, "lineno", line), error) from None


def _opens_chat(text: str, at: int, parse: Any) -> bool:
    first = _skip(text, at + 1)
    return text.startswith("{", first) and is_message(parse(text, first)[0])


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


async def _lines(source: Source) -> AsyncIterator[tuple[int, str]]:
    number, rest = 1, ""
    async for text in slices_of(source):
        *lines, rest = (rest + text).split("\n")  # not `splitlines`: a string may hold U+2028
        for line in lines:
            yield number, line
            number += 1
        if len(rest) > MAX_LINE:
            raise FileError(
                f"In {source.name}, line {number} is over the limit of {MAX_LINE:,} characters. "
                "Put each example on a line of its own."
            )
    yield number, rest


async def _start(source: Source) -> str:
    return await anext(slices_of(source), "")


def _not_text(source: Source, line: int) -> FileError:
    return FileError(
        f"In {source.name}, line {line} is not UTF-8 text. Save the file as UTF-8, and unpack it "
        "if it is an archive."
    )


def _not_json(source: Source, line: int, error: ValueError) -> FileError:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
    else:
        cause = str(error).partition(":")[0]
    return FileError(f"In {source.name}, line {line} is not JSON: {cause}. Correct or remove it.")
