"""Opens what a caller gives as `examples`, and tells which kind of input it is."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.notices import some_of
from rwkv_web.serving.options import wrong
from rwkv_web.sources import DownloadOptions, Source, open_sources, reading_through
from rwkv_web.tuning.datasets.files.binidx import Binidx, is_index, open_binidx
from rwkv_web.tuning.datasets.files.json_rows import is_json
from rwkv_web.tuning.datasets.rows import is_message

_TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".arrow", ".xls", ".xlsx")
_BINIDX_ENDINGS = (".bin", ".idx")
_DATA_ENDINGS = (".txt", ".json", ".jsonl", ".ndjson", *_BINIDX_ENDINGS, *_TABLE_ENDINGS)
_SYSTEM_FILES = ("desktop.ini", "thumbs.db")  # which Windows leaves in folders


@dataclass(frozen=True)
class RowList:
    """Rows that the caller holds in memory."""

    rows: Sequence[Any]


@dataclass(frozen=True)
class JsonFile:
    """Rows in JSONL, or in a JSON array."""

    source: Source


@dataclass(frozen=True)
class TextFile:
    """One long text."""

    source: Source


@dataclass(frozen=True)
class TextFolder:
    """Files that are one text each, in the order of their names."""

    sources: list[Source]


Contents = RowList | JsonFile | TextFile | TextFolder | Binidx


@dataclass(frozen=True)
class OpenInput:
    """The examples, open for reading as often as needed."""

    contents: Contents
    name: str | None  # None for a list of rows
    size: int = 0  # in bytes, of the files with examples
    warnings: list[str] = field(default_factory=list)


@asynccontextmanager
async def open_input(
    examples: object, downloads: DownloadOptions | None = None
) -> AsyncIterator[OpenInput]:
    """Open a list of rows, a file, a folder, a list of files, or the prefix of a binidx pair."""
    if examples is None or isinstance(examples, Mapping):
        raise wrong("examples", "a file or a list of examples", examples)
    if isinstance(examples, list | tuple) and _is_list_of_rows(examples):
        is_one_chat = bool(examples) and is_message(examples[0])
        yield OpenInput(RowList([examples] if is_one_chat else examples), name=None)
        return

    with ExitStack() as open_files:
        sources = await open_files_of(examples, downloads)
        for source in sources:
            open_files.callback(source.close)
        sources, warnings = select_data_files(sources)
        async with reading_through(sources):
            contents = await _identify(sources, _is_folder(examples))
            name = sources[0].name if len(sources) == 1 else "The folder"
            size = sum(source.size for source in sources)
            if isinstance(contents, Binidx):
                name, size = contents.tokens.name, contents.tokens.size
            yield OpenInput(contents, name, size, warnings)


async def open_files_of(examples: object, downloads: DownloadOptions | None = None) -> list[Source]:
    """The files that `examples` names. Half of a binidx pair, or its prefix, names both halves."""
    try:
        sources = await open_sources(examples, downloads)
    except FileError as error:
        is_missing = error.reason in (None, "not-found", "web-page")
        if not is_missing or not isinstance(examples, str | os.PathLike):
            raise
        try:
            sources = await open_sources(f"{os.fspath(examples)}.idx", downloads)
        except FileError:
            raise error from None
    if len(sources) == 1 and _has_ending(sources[0], _BINIDX_ENDINGS):
        try:
            sources.append(await _open_other_half(sources[0]))
        except BaseException:
            sources[0].close()
            raise
    return sources


async def _open_other_half(half: Source) -> Source:
    stem, _, ending = half.name.rpartition(".")
    other_ending = "idx" if ending.lower() == "bin" else "bin"
    other_name = f"{stem}.{other_ending.upper() if ending.isupper() else other_ending}"
    other = await half.sibling(other_name)
    if other is None:
        raise FileError(
            f"{half.name} is half of a binidx pair, and {other_name} is not beside it. Give both.",
            reason="missing-file",
            file=half.name,
            missing=other_name,
        )
    return other


def select_data_files(sources: list[Source]) -> tuple[list[Source], list[str]]:
    """Of several files, those that may hold examples, and a warning that names the others."""
    visible = [source for source in sources if not _is_hidden(source)]
    data = [source for source in visible if _has_ending(source, _DATA_ENDINGS)]
    if not data:  # Blobs have no names, and are known by their content
        return visible or sources, []
    others = [source.name for source in visible if not _has_ending(source, _DATA_ENDINGS)]
    if others:
        return data, [
            f"These files are not .txt, JSON or binidx, and were left out: {some_of(others)}."
        ]
    return data, []


async def _identify(sources: list[Source], is_folder: bool) -> Contents:
    are_texts = all(_has_ending(source, (".txt",)) for source in sources)
    if are_texts and (is_folder or len(sources) > 1):
        return TextFolder(sorted(sources, key=lambda source: source.name))
    if len(sources) == 1:
        return await _identify_file(sources[0])
    if len(sources) == 2:
        for index, tokens in (sources, sources[::-1]):
            if await _is_binidx_pair(index, tokens):
                return await open_binidx(index, tokens)
    raise FileError(
        f"The examples are several files: {some_of(source.name for source in sources)}. Give one "
        "file, the .bin and .idx of one binidx pair, or .txt files only."
    )


async def _identify_file(source: Source) -> JsonFile | TextFile:
    if _has_ending(source, _TABLE_ENDINGS):
        raise FileError(f"{source.name} is a table. Save it as JSONL, with an object for each row.")
    if _has_ending(source, _BINIDX_ENDINGS) or await is_index(source):
        raise FileError(f"{source.name} is half of a binidx pair. Give the .bin and the .idx.")
    return JsonFile(source) if await is_json(source) else TextFile(source)


async def _is_binidx_pair(index: Source, tokens: Source) -> bool:
    """Whether two files are a binidx pair: by their names, or else by the index's first bytes."""
    if _has_ending(index, (".idx",)):
        return tokens.name.lower() == index.name.lower().removesuffix(".idx") + ".bin"
    return await is_index(index)


def _is_list_of_rows(items: Sequence[object]) -> bool:
    """Whether a list holds rows, as opposed to files."""
    return not items or any(isinstance(item, Mapping | list | tuple) for item in items)


def _is_folder(examples: object) -> bool:
    """Whether the caller named a folder, or listed the files of one."""
    if isinstance(examples, str | os.PathLike):
        return os.path.isdir(os.path.expanduser(examples))  # noqa: PTH111, PTH112 (never raise)
    return isinstance(examples, list | tuple)


def _is_hidden(source: Source) -> bool:
    return source.name.startswith(".") or source.name.lower() in _SYSTEM_FILES


def _has_ending(source: Source, endings: tuple[str, ...]) -> bool:
    return source.name.lower().endswith(endings)
