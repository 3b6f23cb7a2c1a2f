"""Files on servers as Sources: read by range at first, and from their copies once downloaded.

This decides when to download, the same on both platforms. The platform's `Downloader` does it.
"""

import asyncio
import logging
from functools import partial

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.address import (
    Address,
    download_error,
    is_storage_failure,
    is_url,
    means_absent,
)
from rwkv_web.sources.downloader import (
    Downloader,
    DownloadOptions,
    Freshness,
    OnBytes,
    RemoteFile,
)
from rwkv_web.sources.ranges import RangeSource
from rwkv_web.sources.source import Progress, Source

# How long a server gets to say whether a new file has appeared beside a cached one.
NEW_SIBLING_SECONDS = 5


class UrlSource(Source):
    """A file on a server. `contents` is where its bytes are read from at present."""

    def __init__(self, address: Address, group: "DownloadGroup", contents: Source) -> None:
        super().__init__(address.name, contents.size)
        self.address = address
        self.contents = contents
        self._group = group

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self.contents.read(offset, size)

    async def expect_reading(self, progress: Progress | None = None) -> None:
        await self._group.download(progress)
        await self.contents.expect_reading(progress)

    def expect_skimming(self) -> None:
        self.contents.expect_skimming()

    def close(self) -> None:
        self.contents.close()


class CachedSource(UrlSource):
    """A file whose copy was found in the cache."""

    def __init__(
        self, address: Address, group: "DownloadGroup", contents: Source, freshness: Freshness
    ) -> None:
        super().__init__(address, group, contents)
        self.freshness = freshness

    async def sibling(self, name: str) -> Source | None:
        """Whatever lay beside this file was cached with it, so the server need not answer."""
        address = self.address.beside(name)
        if address is None:
            return None
        if await self._group.has_copy(address):
            return await self._group.open(address)
        if self.freshness is Freshness.UNCONFIRMED:
            return None
        try:
            async with asyncio.timeout(NEW_SIBLING_SECONDS):
                sibling = await self._group.connect(address)
        except (FileError, TimeoutError):
            return None
        await self._group.add(sibling)
        return sibling


class ServedSource(UrlSource):
    """A file that comes from its server, because the cache has no current copy or is not used."""

    def __init__(self, address: Address, group: "DownloadGroup", remote: RemoteFile) -> None:
        self._ranges = RangeSource(address.name, remote.size, remote.fetch)
        super().__init__(address, group, self._ranges)
        self.remote = remote
        self._is_skimming = False

    async def _read(self, offset: int, size: int) -> Bytes:
        # rwkv.cpp's files have a header before each tensor, which would take a request each.
        if self.contents is self._ranges and self._ranges.is_past_header:
            await self._group.download()
        return await self.contents.read(offset, size)

    def expect_skimming(self) -> None:
        self._is_skimming = True
        super().expect_skimming()

    async def sibling(self, name: str) -> Source | None:
        address = self.address.beside(name)
        if address is None:
            return None
        try:
            sibling = await self._group.open(address)
        except FileError as error:
            if means_absent(error):
                return None
            # Left in the cache, this file would later be taken to have no such sibling.
            if self.contents is not self._ranges:
                self.close()
                await self.remote.discard()
            raise
        if isinstance(sibling, CachedSource) and sibling.freshness is Freshness.REMOVED:
            return None  # it belonged to an earlier version of this file
        if self._is_skimming:
            sibling.expect_skimming()
        return sibling

    def switch_to(self, copy: Source) -> None:
        """Read from a local copy from now on."""
        if copy.size != self.size:
            raise download_error(self.address, "changed")
        self.close()
        self.contents = copy

    async def download_temporarily(self, progress: Progress | None) -> None:
        """Read from a copy outside the cache, until `delete_temporary_copy`. It can be resumed."""
        copy = await self.remote.download_temporarily(partial(_report, progress, 0, self.size))
        if copy:
            self.switch_to(copy)
        else:
            await self.expect_reading()

    def delete_temporary_copy(self) -> None:
        self.close()
        self.remote.delete_temporary_copy()

    def close(self) -> None:
        super().close()
        self.remote.close()


class DownloadGroup:
    """Files that are opened together, with their siblings, such as a model's shards and config.

    Their cached copies are replaced together, once every new file is whole. Otherwise a broken
    download could leave shards of two versions, which would load without a word.
    """

    def __init__(self, downloader: Downloader, options: DownloadOptions | None) -> None:
        self._downloader = downloader
        self._options = options
        self._waits_for_headers = options is not None and options.headers_first
        self._pending: list[ServedSource] = []  # to be downloaded
        self._found: dict[Freshness, Address] = {}  # one cached file for each answer of the server
        self._downloading = asyncio.Lock()

    async def has_copy(self, address: Address) -> bool:
        return self._uses_cache(address) and await self._downloader.has_copy(address)

    async def open(self, address: Address) -> UrlSource:
        """The cached copy, unless the server has another file now. Then, the server's."""
        copy = await self._downloader.find_copy(address) if self._uses_cache(address) else None
        if copy:
            self._check_one_version(address, copy.freshness)
            if copy.freshness is not Freshness.OUTDATED:
                return CachedSource(address, self, copy.source, copy.freshness)
        source = await self.connect(address)
        await self.add(source)
        return source

    async def connect(self, address: Address) -> ServedSource:
        return ServedSource(address, self, await self._downloader.connect(address))

    async def add(self, source: ServedSource) -> None:
        """Download a file if the options ask for that: now, or once the headers are accepted."""
        if self._options is None or not self._uses_cache(source.address) or source.size == 0:
            return
        source.expect_skimming()
        self._pending.append(source)
        if self._waits_for_headers:
            return
        try:
            await self.download()
        except BaseException:
            source.close()
            raise

    async def download(self, progress: Progress | None = None) -> None:
        """Download every pending file. If they cannot be stored, they stay on their server."""
        if not self._pending or self._options is None:
            return
        progress = progress or self._options.progress
        async with self._downloading:
            sources = list(self._pending)
            try:
                await _download_together(sources, progress)
            except FileError as error:
                if not is_storage_failure(error):
                    raise
                logging.getLogger("rwkv_web").warning("%s It is read from its server.", error)
                await _leave_on_server(sources, progress)
            self._pending = [source for source in self._pending if source not in sources]
            self._waits_for_headers = False

    def _uses_cache(self, address: Address) -> bool:
        is_wanted = self._options is None or self._options.cache
        return is_wanted and self._downloader.has_cache and is_url(address.url)

    def _check_one_version(self, address: Address, freshness: Freshness) -> None:
        """Refuse to pair a new file with a copy that may be of the version before."""
        self._found[freshness] = address
        if Freshness.OUTDATED in self._found and Freshness.UNCONFIRMED in self._found:
            cause = "a file beside it has changed, and the server did not answer for this one"
            raise download_error(self._found[Freshness.UNCONFIRMED], "network", cause)


async def _download_together(sources: list[ServedSource], progress: Progress | None) -> None:
    for source, on_bytes in _with_progress(sources, progress):
        await source.remote.download(on_bytes)
        on_bytes(source.size)
    for source in sources:
        source.switch_to(await source.remote.commit())


async def _leave_on_server(sources: list[ServedSource], progress: Progress | None) -> None:
    """Give the space back, and check the hashes that the download would have checked."""
    unstored = [source for source in sources if isinstance(source.contents, RangeSource)]
    for source in unstored:
        await source.remote.discard()
    for source, on_bytes in _with_progress(unstored, progress):
        await source.remote.verify(on_bytes)
        await source.contents.expect_reading()


def _with_progress(
    sources: list[ServedSource], progress: Progress | None
) -> list[tuple[ServedSource, OnBytes]]:
    """Each file with a callback that reports its bytes as a part of the whole group's."""
    total = sum(source.size for source in sources)
    pairs: list[tuple[ServedSource, OnBytes]] = []
    before = 0
    for source in sources:
        pairs.append((source, partial(_report, progress, before, total)))
        before += source.size
    return pairs


def _report(progress: Progress | None, before: int, total: int, done: int) -> None:
    if progress:
        progress("download", before + done, total)
