"""Listing and deleting the files in the download cache, outside a browser.

Each function imports `sources.native` itself, since that package cannot be loaded in a browser.
The cache has an entry for each URL, which holds a whole file, a partial download or both.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rwkv_web.errors import FileError, OptionError
from rwkv_web.sources.address import Address, public_url

if TYPE_CHECKING:
    from rwkv_web.sources.native.cache import CacheEntry


@dataclass(frozen=True)
class KeptFile:
    """A file in the download cache."""

    source: str  # its catalogue name, or its URL without the query
    name: str
    bytes: int  # on disk
    complete: bool
    path: Path


async def list_downloads() -> list[KeptFile]:
    """The files in the cache, whole or partly downloaded."""
    if sys.platform == "emscripten":
        return []
    from rwkv_web.sources.native import cache

    return [file for entry in cache.all_entries() for file in _files_in(entry)]


async def delete_downloads(source: str | None = None) -> list[KeptFile]:
    """Delete downloads, and return the files that were deleted.

    `source` is the catalogue name or the URL of one download. Without it, all are deleted.
    """
    if not isinstance(source, str | None):
        raise OptionError(f"Give a catalogue name or a URL, not {source!r:.60}.")
    if sys.platform == "emscripten":
        return []
    from rwkv_web.sources.native import cache

    deleted = []
    try:
        entries = cache.all_entries() if source is None else _entries_named(source.strip())
        for entry in entries:
            deleted += _files_in(entry)
            await entry.delete()
        if source is None:
            cache.delete_temporary_files()
    except OSError as error:
        raise FileError(f"Cannot delete {error.filename}: {error.strerror}.") from None
    return deleted


def _entries_named(source: str) -> "list[CacheEntry]":
    """The entry of exactly this URL, or else all that `list_downloads` shows with this source."""
    from rwkv_web.sources.native import cache

    # A catalogue model is listed under its bare name, whichever hub it came from.
    listed_as = [source.lower().removeprefix("modelscope:")]
    with suppress(FileError):  # raised if `source` is not a URL
        exact = cache.CacheEntry.of(Address(source))
        if exact.folder.is_dir():
            return [exact]
        listed_as.append(public_url(source))  # without its query, which may hold a token
    return [
        entry
        for entry in cache.all_entries()
        if any(file.source in listed_as for file in _files_in(entry))
    ]


def _files_in(entry: "CacheEntry") -> list[KeptFile]:
    return [
        KeptFile(record.source, record.name, path.stat().st_size, is_complete, path)
        for record, path, is_complete in entry.files()
    ]
