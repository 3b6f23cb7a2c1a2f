"""The interface of a platform's downloader, which owns HTTP, retries, hashes and storage.

There are two: `native/`, and in a browser the JavaScript library behind `browser.py`.
Every failure is a `FileError` from `address.download_error`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from rwkv_web.sources.address import Address
from rwkv_web.sources.source import Progress, Source

OnBytes = Callable[[int], object]  # is told how many bytes of one file have arrived


@dataclass(frozen=True)
class DownloadOptions:
    """How to get a file that is on a server.

    Where no options are given, a cached copy is used if there is one, and none is made.
    """

    cache: bool = True  # False neither looks in the download cache nor stores anything there
    progress: Progress | None = None
    # Download the files only once their headers have been accepted, so a refusal costs nothing.
    headers_first: bool = False


class Freshness(Enum):
    """What a server says of the file that a cached copy came from."""

    CURRENT = "current"  # it still has that file
    OUTDATED = "outdated"  # it has another one now
    REMOVED = "removed"  # it no longer has a file there
    UNCONFIRMED = "unconfirmed"  # it fails, or stays silent


@dataclass(frozen=True)
class CachedCopy:
    """A whole file from the download cache, and whether its server still has that version."""

    source: Source
    freshness: Freshness


class RemoteFile(ABC):
    """One version of a file on a server, which can be read by range or downloaded."""

    size: int

    @abstractmethod
    async def fetch(self, wanted: range) -> Source:
        """These bytes of the file. In a browser they stay outside Python's heap."""

    @abstractmethod
    async def download(self, on_bytes: OnBytes) -> None:
        """Fetch the file for the cache, or what is missing of it, and check its size and hash."""

    @abstractmethod
    async def commit(self) -> Source:
        """Let the finished download replace any older copy, and open it."""

    @abstractmethod
    async def discard(self) -> None:
        """Delete what `download` and `commit` have stored. An older copy stays."""

    @abstractmethod
    async def verify(self, on_bytes: OnBytes) -> None:
        """Check the file against its published hash, if it has one, without storing it."""

    async def download_temporarily(self, on_bytes: OnBytes) -> Source | None:
        """A checked copy outside the cache. None on a platform that has no place for one."""
        return None

    def delete_temporary_copy(self) -> None:  # noqa: B027 (a browser makes none)
        """Delete what `download_temporarily` has stored."""

    def close(self) -> None:  # noqa: B027 (a browser frees its Blobs by itself)
        """Release any copy of the file that is held outside the cache."""


class Downloader(ABC):
    """A platform's way to reach files on servers, and their copies in its cache."""

    has_cache: bool

    @abstractmethod
    async def connect(self, address: Address) -> RemoteFile:
        """Open the file as its server has it now."""

    @abstractmethod
    async def has_copy(self, address: Address) -> bool:
        """Whether the cache has a whole copy. The server is not asked."""

    @abstractmethod
    async def find_copy(self, address: Address) -> CachedCopy | None:
        """The whole copy in the cache, with what its server says of it within five seconds."""
