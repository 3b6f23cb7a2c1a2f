"""Where bytes come from: paths, URLs, Blobs and memory, all read lazily by range."""

import os
import sys
from pathlib import Path

from rwkv_web.errors import OptionError
from rwkv_web.sources.catalogue import find_entry
from rwkv_web.sources.keeper import DownloadOptions, open_remote
from rwkv_web.sources.local import FileSource, open_path
from rwkv_web.sources.source import MemorySource, Source, reading_through

__all__ = [
    "DownloadOptions",
    "FileSource",
    "MemorySource",
    "Source",
    "is_url",
    "open_headers",
    "open_sources",
    "reading_through",
]


async def open_sources(what: object, downloads: DownloadOptions | None = None) -> list[Source]:
    """The files behind a path, folder, URL, catalogue name, bytes, Blob or Source, or a list."""
    if isinstance(what, Source):
        return [what]
    if isinstance(what, bytes | bytearray | memoryview):
        return [MemorySource(what)]
    if isinstance(what, list | tuple):
        return await _open_each(list(what), downloads)
    if entry := find_entry(what):
        return [await open_remote(entry.url, entry, downloads)]
    if sys.platform == "emscripten":
        from rwkv_web.sources import browser

        if (items := browser.items_of(what)) is not None:
            return await _open_each(items, downloads)
        if source := await browser.open_source(what, downloads):
            return [source]
    elif isinstance(what, str) and is_url(what):
        return [await open_remote(what, None, downloads)]
    if isinstance(what, str | os.PathLike) and what != "":
        return open_path(Path(os.path.expanduser(what)))  # noqa: PTH111 (leaves "~name" alone)
    raise OptionError(f"Expected a path, a URL, bytes, a File or a Blob, but got {what!r:.60}.")


async def open_headers(what: object, downloads: DownloadOptions | None = None) -> list[Source]:
    """As `open_sources`, for a reader that will not want the weights."""
    sources = await open_sources(what, downloads)
    for source in sources:
        source.expect_skimming()
    return sources


def is_url(what: object) -> bool:
    return isinstance(what, str) and what.lower().startswith(("http://", "https://"))


async def _open_each(items: list[object], downloads: DownloadOptions | None) -> list[Source]:
    if not items:
        raise OptionError("The list of files is empty. Give at least one.")
    sources: list[Source] = []
    try:
        for item in items:
            sources += await open_sources(item, downloads)
    except BaseException:
        for source in sources:
            source.close()
        raise
    return sources
