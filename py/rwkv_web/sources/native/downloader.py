"""The downloader outside a browser, which joins an HTTP reader to the cache on disk."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from rwkv_web.errors import FileError
from rwkv_web.sources.address import Address, download_error
from rwkv_web.sources.downloader import CachedCopy, Downloader, Freshness, OnBytes, RemoteFile
from rwkv_web.sources.local import FileSource
from rwkv_web.sources.native.cache import CacheEntry, Record, hash_file, temporary_path
from rwkv_web.sources.native.reader import HttpReader, storage_error
from rwkv_web.sources.native.responses import revalidate
from rwkv_web.sources.source import MemorySource, Source

OVERLAP_BYTES = 1 << 20  # fetched again on resuming, to see that the server has the same file


class NativeDownloader(Downloader):
    """The `Downloader` outside a browser, whose cache is a folder on disk."""

    has_cache = True

    async def connect(self, address: Address) -> RemoteFile:
        reader = HttpReader(address)
        await reader.open()
        return NativeFile(reader)

    async def has_copy(self, address: Address) -> bool:
        return Record.read(CacheEntry.of(address).folder) is not None

    async def find_copy(self, address: Address) -> CachedCopy | None:
        entry = CacheEntry.of(address)
        record = await entry.intact_copy()
        if record is None:
            return None
        if record != Record.read(entry.folder):  # so that a touched file is hashed only once
            with suppress(OSError, FileError):
                async with entry.lock(wait=False):
                    record.write(entry.folder)
        source = entry.open(record)
        if address.entry and address.entry.sha256:
            is_current = address.entry.sha256 == record.version.sha256
            return CachedCopy(source, Freshness.CURRENT if is_current else Freshness.OUTDATED)
        return CachedCopy(source, await revalidate(address, record.version_at(address)))


class NativeFile(RemoteFile):
    """A file on a server, with its entry in the cache."""

    def __init__(self, reader: HttpReader) -> None:
        self.size = reader.size
        self._reader = reader
        self._address = reader.address
        self._entry = CacheEntry.of(reader.address)
        listed = reader.address.entry
        self._version = reader.version
        if listed and listed.sha256:
            self._version = replace(reader.version, sha256=listed.sha256)
        self._downloaded: Record | None = None

    async def fetch(self, wanted: range) -> Source:
        return MemorySource(await self._reader.read(wanted))

    async def download(self, on_bytes: OnBytes) -> None:
        with self._storage_errors():
            async with self._entry.lock():
                if await self._current_copy():  # another process has been at it
                    return
                path = self._entry.begin_download(self._address, self._version)
                sha256 = await self._fill(path, on_bytes)
        self._downloaded = Record.of(self._address, replace(self._version, sha256=sha256))

    async def commit(self) -> Source:
        with self._storage_errors():
            async with self._entry.lock():
                record = await self._current_copy()
                if record is None:
                    record = self._entry.commit_download(self._finished_download())
                return self._entry.open(record)

    async def discard(self) -> None:
        with suppress(OSError, FileError):
            if await self._current_copy():
                await self._entry.delete()
            async with self._entry.lock(wait=False):
                self._entry.delete_download()

    async def verify(self, on_bytes: OnBytes) -> None:
        """Ranges come in any order and cannot be hashed, so this costs one more transfer."""
        if self._version.sha256 is None or self._downloaded:
            return
        hasher = hashlib.sha256()
        done = 0

        def write(chunk: bytes) -> None:
            nonlocal done
            hasher.update(chunk)
            done += len(chunk)
            on_bytes(done)

        await self._reader.stream(0, write)
        if hasher.hexdigest() != self._version.sha256:
            raise download_error(self._address, "wrong-hash")

    async def download_temporarily(self, on_bytes: OnBytes) -> Source | None:
        path = temporary_path(self._address, self.size)
        with self._storage_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            await self._fill(path, on_bytes)
            return FileSource(path, name=self._address.name)

    def delete_temporary_copy(self) -> None:
        temporary_path(self._address, self.size).unlink(missing_ok=True)

    def close(self) -> None:
        self._reader.close()

    async def _current_copy(self) -> Record | None:
        """The cached copy's record, if that is of this version."""
        record = await self._entry.intact_copy()
        if record and not record.version_at(self._address).differs_from(self._version):
            return record
        return None

    def _finished_download(self) -> Record:
        """Its record, unless another process has begun to download a later version meanwhile."""
        begun = Record.read(self._entry.partial_folder)
        if not self._downloaded or not begun or begun.version.differs_from(self._version):
            raise download_error(self._address, "changed")
        return self._downloaded

    async def _fill(self, path: Path, on_bytes: OnBytes) -> str:
        """Download what the file lacks, check it, and give its SHA-256."""
        if not await self._can_resume(path):
            path.write_bytes(b"")
        hasher = await hash_file(path)
        with path.open("ab") as file:

            def write(chunk: bytes) -> None:
                file.write(chunk)
                hasher.update(chunk)
                on_bytes(file.tell())

            await self._reader.stream(file.tell(), write)
        if self._version.sha256 not in (None, hasher.hexdigest()):
            path.unlink()
            raise download_error(self._address, "wrong-hash")
        return hasher.hexdigest()

    async def _can_resume(self, path: Path) -> bool:
        """Whether the file is the start of the server's, going by its last bytes."""
        done = path.stat().st_size if path.exists() else 0
        if not 0 < done <= self.size:
            return False
        overlap = range(max(done - OVERLAP_BYTES, 0), done)
        with path.open("rb") as file:
            file.seek(overlap.start)
            tail = file.read()
        return tail == await self._reader.read(overlap)

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise storage_error(self._address, error) from None
