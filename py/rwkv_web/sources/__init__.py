"""Where bytes come from: paths, URLs, Blobs and memory, all read lazily by range."""

import os
import sys
from pathlib import Path

from rwkv_web.errors import OptionError
from rwkv_web.sources.address import Address, is_url
from rwkv_web.sources.cache_folder import cache_folder
from rwkv_web.sources.catalogue import find_entry
from rwkv_web.sources.downloader import Downloader, DownloadOptions
from rwkv_web.sources.local import FileSource, open_path
from rwkv_web.sources.source import MemorySource, Source, reading_through

__all__ = [
    "DownloadOptions",
    "FileSource",
    "MemorySource",
    "Source",
    "cache_folder",
    "is_url",
    "open_headers",
    "open_sources",
    "reading_through",
]


async def open_sources(what: object, downloads: DownloadOptions | None = None) -> list[Source]:
    """The files behind a path, folder, URL, catalogue name, bytes, Blob or Source, or a list.

    A lone link to a model on a hub stands for its config and vocabulary too, as a folder does.
    """
    items = _flatten(what)
    sources: list[Source] = []
    group = None
    try:
        for item in items:
            address = _address_of(item)
            if address is None:
                sources += _open_local(item)
                continue
            # Imported at the first URL, since start-up with a local file has no use for them.
            from rwkv_web.sources.hub_links import open_companions, open_link
            from rwkv_web.sources.remote import DownloadGroup

            group = group or DownloadGroup(await _platform_downloader(), downloads)
            source = await open_link(address, group)
            sources.append(source)
            if len(items) == 1:
                sources += await open_companions(source)
    except BaseException:
        for opened in sources:
            opened.close()
        raise
    return sources


async def open_headers(what: object, downloads: DownloadOptions | None = None) -> list[Source]:
    """As `open_sources`, for a reader that will not want the weights."""
    sources = await open_sources(what, downloads)
    for source in sources:
        source.expect_skimming()
    return sources


def _flatten(what: object) -> list[object]:
    """The single things in a list, however nested, or else the thing itself."""
    if sys.platform == "emscripten":
        from rwkv_web.sources import browser

        what = browser.to_python(what)
    if not isinstance(what, list | tuple):
        return [what]
    if not what:
        raise OptionError("The list of files is empty. Give at least one.")
    return [item for inner in what for item in _flatten(inner)]


def _address_of(item: object) -> Address | None:
    """The address that a URL or a catalogue name stands for. None for anything else."""
    if not isinstance(item, str):
        return None
    entry = find_entry(item)
    if entry:
        return Address(entry.url, entry)
    if sys.platform == "emscripten":
        from rwkv_web.sources import browser

        return browser.resolve_address(item)
    return Address(item) if is_url(item) else None


def _open_local(item: object) -> list[Source]:
    if isinstance(item, Source):
        return [item]
    if isinstance(item, bytes | bytearray | memoryview):
        return [MemorySource(item)]
    if isinstance(item, str | os.PathLike) and item != "":
        return open_path(Path(os.path.expanduser(item)))  # noqa: PTH111 (leaves "~name" alone)
    raise OptionError(f"Expected a path, a URL, bytes, a File or a Blob, but got {item!r:.60}.")


async def _platform_downloader() -> Downloader:
    if sys.platform == "emscripten":
        from rwkv_web.sources.browser import open_downloader

        return await open_downloader()
    from rwkv_web.sources.native.downloader import NativeDownloader

    return NativeDownloader()
