"""Files from a server stay downloaded. This decides when; each platform has a shelf for where."""

from __future__ import annotations

import asyncio
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.source import Progress, Source

if TYPE_CHECKING:
    from rwkv_web.sources.remote import UrlSource

# A file this small is kept as soon as it is opened: a config or an index is never read through.
SMALL_BYTES = 4 << 20
DOUBTING_SECONDS = 5


class CannotKeepError(FileError):
    """Storage is full or refused."""


class Shelf(Protocol):
    async def find(self, url: str, entry: CatalogueEntry | None) -> Source | None:
        """The kept copy, unless it is damaged or the server says that it has another file now."""

    async def add(
        self, remote: UrlSource, entry: CatalogueEntry | None, progress: Progress | None
    ) -> Source:
        """Downloads the file, or what is missing of it, and checks it."""

    async def discard(self, url: str, entry: CatalogueEntry | None) -> None: ...


@dataclass(frozen=True)
class DownloadOptions:
    """How to get a file that is on a server.

    Where no options are given, a cached copy is used if there is one, and none is made.
    """

    cache: bool = True  # False neither looks in the download cache nor stores anything there
    progress: Progress | None = None
    # Download a large file only once its header has been accepted, so a refusal costs nothing.
    headers_first: bool = False


class KeptSource(Source):
    """A file on a server, which is read from the shelf once it is there."""

    def __init__(self, url: str, entry: CatalogueEntry | None, shelf: Shelf, file: Source) -> None:
        super().__init__(file.name, file.size)
        self.url, self._entry, self._shelf = url, entry, shelf
        self.file = file
        self.waiting: UrlSource | None = None  # until it is downloaded
        self.is_new = False  # or else it was found on the shelf
        self.options: DownloadOptions | None = None
        self._downloading = asyncio.Lock()

    async def _read(self, offset: int, size: int) -> Bytes:
        if self.waiting and self.waiting.is_past_its_header:  # rwkv.cpp has one for each tensor
            await self.expect_reading(self.options.progress if self.options else None)
        return await self.file.read(offset, size)

    async def expect_reading(self, progress: Progress | None = None) -> None:
        if self.waiting:
            async with self._downloading:
                await self._download(progress)
        await self.file.expect_reading(progress)

    async def _download(self, progress: Progress | None) -> None:
        if remote := self.waiting:
            try:
                copy = await self._shelf.add(remote, self._entry, progress)
            except CannotKeepError as error:
                import logging

                logging.getLogger("rwkv_web").warning("%s It is read from its server.", error)
            else:
                if copy.size != self.size:
                    raise FileError(f"{self.name} changed while it was downloaded. Try again.")
                remote.close()
                self.file = copy
            self.waiting = None

    def expect_skimming(self) -> None:
        self.file.expect_skimming()

    async def sibling(self, name: str) -> Source | None:
        """A copy stays only if its server said what lies beside it, so later that may be silent."""
        from rwkv_web.sources.remote import NotFoundError, UnreachableError, url_beside

        if (url := url_beside(self.url, name)) is None:
            return None
        try:
            return await open_remote(url, None, self.options, doubting=not self.is_new)
        except NotFoundError:
            return None
        except UnreachableError:
            if not self.is_new:
                return None
            if not self.waiting:
                await self._shelf.discard(self.url, self._entry)
            raise

    def close(self) -> None:
        self.file.close()


async def open_remote(
    url: str,
    entry: CatalogueEntry | None = None,
    wish: DownloadOptions | None = None,
    doubting: bool = False,
) -> Source:
    """With `doubting`, a server that is silent or answers with a web page is unreachable."""
    from rwkv_web.sources.remote import UnreachableError, UrlSource

    if sys.platform == "emscripten":
        from rwkv_web.sources.browser import request
        from rwkv_web.sources.browser_shelf import open_shelf
    else:
        from rwkv_web.sources.folder_shelf import open_shelf
        from rwkv_web.sources.native import request

    wanted = (wish is None or wish.cache) and url.lower().startswith("http")
    shelf = await open_shelf() if wanted else None
    if shelf and (copy := await shelf.find(url, entry)):
        found = KeptSource(url, entry, shelf, copy)
        found.options = wish
        return found
    try:
        async with asyncio.timeout(DOUBTING_SECONDS if doubting else None):
            remote = await UrlSource.open(url, request, entry)
    except TimeoutError:
        raise UnreachableError from None
    is_page = remote.headers.get("content-type", "").startswith("text/html")  # such as a sign-in
    first_bytes = (await remote.read(0, min(remote.size, 14))).tobytes()
    is_page = is_page or first_bytes.lower() == b"<!doctype html"
    if is_page and doubting:
        raise UnreachableError
    if is_page or not (shelf and wish and remote.size):
        return remote
    remote.expect_skimming()
    source = KeptSource(url, entry, shelf, remote)
    source.waiting, source.is_new, source.options = remote, True, wish
    if remote.size > SMALL_BYTES and wish.headers_first:
        return source
    try:
        await source.expect_reading(wish.progress)
    except BaseException:
        source.close()
        raise
    return source
