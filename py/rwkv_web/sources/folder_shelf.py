"""Kept files outside a browser: each in `models/KEY/` of the cache, with a record beside it."""

import asyncio
import json
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from rwkv_web.errors import FileError
from rwkv_web.safe_json import parse_json
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.downloads import cache_folder, digest_of, download, key_of
from rwkv_web.sources.keeper import CannotKeepError, Shelf
from rwkv_web.sources.local import FileSource
from rwkv_web.sources.native import peek
from rwkv_web.sources.remote import UrlSource
from rwkv_web.sources.replies import MARKS, Reply, is_replaced, linked_sha256, stated_size
from rwkv_web.sources.sinks import file_sink, lock
from rwkv_web.sources.source import Progress, Source

VERSION = 1
RECORD, PARTIAL = ".record.json", ".partial"  # no kept file's name starts with a dot


@dataclass(frozen=True)
class ShelfRecord:
    source: str  # a catalogue name or a URL, without what may be secret in it
    name: str
    bytes: int
    address: str  # the key of the URL that `marks` come from
    marks: dict[str, str]
    sha256: str | None  # as published, and once the file is whole as found
    modified: int | None = None  # of the whole file, in nanoseconds
    version: int = VERSION

    def file_in(self, folder: Path) -> Path:
        return folder / (re.sub(r"[^\w.-]", "_", self.name)[-80:].strip(".") or "file")

    def is_outdated_by(self, other: "ShelfRecord") -> bool:
        if self.sha256 and other.sha256:
            return self.sha256 != other.sha256
        same_server = self.address == other.address
        return self.bytes != other.bytes or (same_server and is_replaced(self.marks, other.marks))


async def open_shelf() -> Shelf | None:
    return FolderShelf()


class FolderShelf:
    async def find(self, url: str, entry: CatalogueEntry | None) -> Source | None:
        if not (kept := await _whole(folder := folder_of(url, entry))):
            return None
        record, copy = kept
        if entry and entry.sha256:
            return copy if entry.sha256 == record.sha256 else None
        # A server that fails, or no longer has the file, leaves the copy as the best there is.
        reply = await peek(url)
        if reply and record.is_outdated_by(_as_served(record, url, reply)):
            return None
        with suppress(OSError):
            if record != read_record(folder):
                await _write_record(folder, record)
        return copy

    async def add(
        self, remote: UrlSource, entry: CatalogueEntry | None, progress: Progress | None
    ) -> Source:
        folder = folder_of(remote.url, entry)
        marks = {name: remote.headers[name] for name in MARKS if name in remote.headers}
        source = entry.name if entry else public_url(remote.url)
        new = ShelfRecord(
            source, remote.name, remote.size, key_of(remote.url), marks, remote.sha256
        )
        try:
            async with locked(folder, wait=True):
                kept = await _whole(folder)  # another process may have been at it
                if kept and not kept[0].is_outdated_by(new):
                    return kept[1]
                # The old copy stays, for use offline, until the new one is whole.
                draft = folder / PARTIAL
                if (begun := read_record(draft)) is None or begun.is_outdated_by(new):
                    shutil.rmtree(draft, ignore_errors=True)
                    await _write_record(draft, new)
                digest = await download(remote, new.file_in(draft), progress)
                path = new.file_in(draft).replace(new.file_in(folder))
                done = replace(new, sha256=digest, modified=path.stat().st_mtime_ns)
                await _write_record(folder, done)
                shutil.rmtree(draft)
                return _source(done, folder)
        except OSError as error:
            shutil.rmtree(folder / PARTIAL, ignore_errors=True)  # it would keep a full disk full
            raise CannotKeepError(
                f"Cannot keep {remote.name} in {folder}: {error.strerror}."
            ) from None

    async def discard(self, url: str, entry: CatalogueEntry | None) -> None:
        with suppress(OSError):
            async with locked(folder := folder_of(url, entry), wait=False):
                shutil.rmtree(folder)


def folder_of(url: str, entry: CatalogueEntry | None) -> Path:
    """A catalogue's file is the same from every hub."""
    key = key_of(f"{entry.name} {url.rpartition('/')[2]}" if entry else url)
    return cache_folder() / "models" / key


def read_record(folder: Path) -> ShelfRecord | None:
    """None for one that is missing, damaged or of another version."""
    try:
        record = ShelfRecord(**parse_json((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return record if record.version == VERSION else None


@asynccontextmanager
async def locked(folder: Path, wait: bool) -> AsyncIterator[None]:
    """One process at a time writes or deletes a folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("ab") as file:
        while True:
            try:
                lock(file)
            except BlockingIOError:
                if not wait:
                    raise FileError("A download is under way. Try again once it ends.") from None
                await asyncio.sleep(0.2)
                continue
            except OSError:
                pass  # a file system with no locks
            break
        yield


async def _whole(folder: Path) -> tuple[ShelfRecord, Source] | None:
    """A file whose date has changed is hashed again."""
    if not (record := read_record(folder)):
        return None
    try:
        stat = (path := record.file_in(folder)).stat()
        untouched = (stat.st_size, stat.st_mtime_ns) == (record.bytes, record.modified)
        if untouched or await digest_of(path) == record.sha256:
            return replace(record, modified=stat.st_mtime_ns), _source(record, folder)
    except OSError:
        pass
    return None


def _source(record: ShelfRecord, folder: Path) -> Source:
    source = FileSource(record.file_in(folder))
    source.name = record.name
    return source


async def _write_record(folder: Path, record: ShelfRecord) -> None:
    try:
        with file_sink(folder / RECORD, overwrite=True) as sink:
            await sink.write(json.dumps(asdict(record), indent=2).encode())
    except FileError as error:
        raise OSError(0, str(error).rpartition(": ")[2].rstrip(".")) from None


def _as_served(record: ShelfRecord, url: str, reply: Reply) -> ShelfRecord:
    size = stated_size(reply)
    return replace(
        record,
        bytes=record.bytes if size is None else size,
        address=key_of(url),
        marks=dict(reply.headers),
        sha256=linked_sha256(reply.headers),
    )


def public_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
