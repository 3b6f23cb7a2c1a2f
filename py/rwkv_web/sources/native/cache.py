"""The download cache on disk.

models/KEY/NAME                    the copy of one file
models/KEY/.record.json            which file and version that is
models/KEY/.partial/NAME           a download of it: the first, or a newer version
models/KEY/.partial/.record.json
models/.KEY.lock                   held by the one process that may write in models/KEY
downloads/KEY.partial              the converter's input, deleted once it is converted
"""

import asyncio
import hashlib
import json
import re
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from rwkv_web.errors import FileError
from rwkv_web.safe_json import parse_json
from rwkv_web.sources.address import Address
from rwkv_web.sources.cache_folder import cache_folder
from rwkv_web.sources.local import FileSource
from rwkv_web.sources.native.responses import Version

RECORD_VERSION = 1
RECORD_NAME = ".record.json"  # no cached file's name starts with a dot
PARTIAL_FOLDER = ".partial"
LOCK_POLL_SECONDS = 0.2
KEY_DIGITS = 32

# The keys of a record's JSON, each with the types that it may have.
_RECORD_TYPES: dict[str, Any] = {
    "source": str,
    "name": str,
    "bytes": int,
    "address": str,
    "marks": dict,
    "sha256": str | None,
    "modified": int | None,
    "file": str | None,
}


def key_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:KEY_DIGITS]


def safe_file_name(name: str) -> str:
    """A name from a URL as one that stays inside its folder, on any file system."""
    return re.sub(r"[^\w.-]", "_", name)[-80:].strip(".") or "file"


@dataclass(frozen=True)
class Record:
    """What is known of one cached file."""

    source: str  # a catalogue name, or a URL without what may be secret in it
    name: str  # on its server
    url_key: str  # of the URL that the version's validators come from
    version: Version  # its hash is the published one and, once the file is whole, the one found
    file_name: str  # on disk
    modified: int | None = None  # when the whole file was last written, in nanoseconds

    @classmethod
    def of(cls, address: Address, version: Version) -> "Record":
        source = address.entry.name if address.entry else str(address)
        return cls(source, address.name, key_of(address.url), version, safe_file_name(address.name))

    def version_at(self, address: Address) -> Version:
        """The version, to compare with what this address has. Another hub has other ETags."""
        if key_of(address.url) == self.url_key:
            return self.version
        return replace(self.version, validators={})

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        """The record in a folder. None if it is missing, damaged or of another version."""
        try:
            stored = parse_json((folder / RECORD_NAME).read_bytes())
        except (OSError, ValueError, FileError):
            return None
        if not isinstance(stored, dict) or stored.get("version") != RECORD_VERSION:
            return None
        if not all(isinstance(stored.get(key), types) for key, types in _RECORD_TYPES.items()):
            return None
        return cls(
            source=stored["source"],
            name=stored["name"],
            url_key=stored["address"],
            version=Version(stored["bytes"], stored["marks"], stored.get("sha256")),
            file_name=safe_file_name(stored.get("file") or stored["name"]),
            modified=stored.get("modified"),
        )

    def write(self, folder: Path) -> None:
        """Replace the folder's record in one step."""
        stored = {
            "version": RECORD_VERSION,
            "source": self.source,
            "name": self.name,
            "bytes": self.version.size,
            "address": self.url_key,
            "marks": dict(self.version.validators),
            "sha256": self.version.sha256,
            "modified": self.modified,
            "file": self.file_name,
        }
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{RECORD_NAME}.new"
        draft.write_text(json.dumps(stored, indent=2), encoding="utf-8")
        draft.replace(folder / RECORD_NAME)


@dataclass(frozen=True)
class CacheEntry:
    """The folder for one URL or catalogue name. Methods that write need the `lock`."""

    folder: Path

    @classmethod
    def of(cls, address: Address) -> "CacheEntry":
        if address.entry:  # a catalogue's file is the same from every hub
            key = key_of(f"{address.entry.name} {address.url.rpartition('/')[2]}")
        else:
            key = key_of(address.url)
        return cls(cache_folder() / "models" / key)

    @property
    def partial_folder(self) -> Path:
        return self.folder / PARTIAL_FOLDER

    @asynccontextmanager
    async def lock(self, wait: bool = True) -> AsyncIterator[None]:
        """Keeps other processes, and other tasks, from writing here. Without `wait` it may fail."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder.with_name(f".{self.folder.name}.lock"))
        while not lock.is_locked:
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                if not wait:
                    raise FileError("A download is under way. Try again once it ends.") from None
                await asyncio.sleep(LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def files(self) -> Iterator[tuple[Record, Path, bool]]:
        """The copy and the download, if they exist, each with whether it is complete."""
        for folder in (self.folder, self.partial_folder):
            record = Record.read(folder)
            if record and (folder / record.file_name).is_file():
                yield record, folder / record.file_name, folder == self.folder

    async def intact_copy(self) -> Record | None:
        """The copy's record, with the file's present date. A touched file is hashed again."""
        record = Record.read(self.folder)
        if record is None:
            return None
        path = self.folder / record.file_name
        try:
            stat = path.stat()
            if (stat.st_size, stat.st_mtime_ns) == (record.version.size, record.modified):
                return record
            if (await hash_file(path)).hexdigest() != record.version.sha256:
                return None
        except OSError:
            return None
        return replace(record, modified=stat.st_mtime_ns)

    def open(self, record: Record) -> FileSource:
        return FileSource(self.folder / record.file_name, name=record.name)

    def begin_download(self, address: Address, version: Version) -> Path:
        """The file to download into. What is there stays if it is of the same version."""
        record = Record.of(address, version)
        begun = Record.read(self.partial_folder)
        if begun is None or begun.version_at(address).differs_from(version):
            self.delete_download()
        record.write(self.partial_folder)
        return self.partial_folder / record.file_name

    def commit_download(self, record: Record) -> Record:
        """Make the finished download the copy, in the one step of writing its record.

        It gets another name than the old copy, which some process may have open: Windows would
        refuse to replace that, and elsewhere a later read would find other weights.
        """
        download = self.partial_folder / record.file_name
        if (self.folder / record.file_name).exists():
            prefix = (record.version.sha256 or "")[:8]
            record = replace(record, file_name=safe_file_name(f"{prefix}-{record.file_name[-70:]}"))
        path = download.replace(self.folder / record.file_name)
        record = replace(record, modified=path.stat().st_mtime_ns)
        record.write(self.folder)
        self.delete_download()
        for other in self.folder.iterdir():
            if other != path and not other.name.startswith("."):
                with suppress(OSError):  # on Windows an open one goes at the next replacement
                    other.unlink()
        return record

    def delete_download(self) -> None:
        shutil.rmtree(self.partial_folder, ignore_errors=True)

    async def delete(self) -> None:
        async with self.lock(wait=False):
            shutil.rmtree(self.folder)


def all_entries() -> list[CacheEntry]:
    pattern = "[0-9a-f]" * KEY_DIGITS
    return [CacheEntry(folder) for folder in sorted(cache_folder().glob(f"models/{pattern}"))]


def temporary_path(address: Address, size: int) -> Path:
    return cache_folder() / "downloads" / f"{key_of(f'{size} {address.url}')}.partial"


def delete_temporary_files() -> None:
    """Delete what interrupted conversions have left."""
    for path in cache_folder().glob("downloads/*.partial"):
        path.unlink()


async def hash_file(path: Path) -> "hashlib._Hash":
    """A SHA-256 that has been fed the file, and can be fed more."""
    with path.open("rb") as file:
        return await asyncio.to_thread(hashlib.file_digest, file, "sha256")
