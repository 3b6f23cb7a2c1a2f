"""Files on a server, outside a browser: read by range at first, and downloaded once accepted."""

import hashlib
import os
import sys
from pathlib import Path
from urllib.parse import unquote

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.local import FileSource
from rwkv_web.sources.remote import UnreachableError, UrlSource
from rwkv_web.sources.source import Progress, Source

RANGE_BYTES = 16 << 20
OVERLAP_BYTES = 1 << 20  # fetched again, to see that the server still has the same file


class Download(Source):
    """What has arrived stays in the cache, so that the next attempt resumes."""

    def __init__(self, remote: UrlSource, entry: CatalogueEntry | None = None) -> None:
        super().__init__(remote.name, remote.size)
        remote.expect_skimming()
        self._remote, self._entry = remote, entry
        self._current: Source = remote
        self._path = _cache() / "downloads" / f"{_key(f'{remote.size} {remote.url}')}.partial"

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._current.read(offset, size)

    async def sibling(self, name: str) -> Source | None:
        other = await self._remote.sibling(name)
        return Download(other) if isinstance(other, UrlSource) else other

    async def expect_reading(self, progress: Progress | None = None) -> None:
        """A catalogue model that is loaded is kept for the next time."""
        if self._current is self._remote:
            await self.fetch(progress, kept_path(self._entry) if self._entry else None)

    async def fetch(self, report: Progress | None, keep_as: Path | None = None) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            done = await self._usable_bytes()
            with self._path.open("r+b" if done else "wb") as file:
                file.seek(done)
                while done < self.size:
                    data = await self._remote.read(done, min(RANGE_BYTES, self.size - done))
                    done += file.write(data.data)
                    if report:
                        report("download", done, self.size)
            self._check_digest()
            if keep_as:
                keep_as.parent.mkdir(parents=True, exist_ok=True)
                self._path.replace(keep_as)
            self._current = FileSource(keep_as or self._path)
            self._remote.close()
        except OSError as error:
            raise FileError(f"Cannot download to {self._path.parent}: {error.strerror}.") from None
        except UnreachableError as error:
            raise error.suggesting(self._entry.if_unreachable if self._entry else "") from None

    async def _usable_bytes(self) -> int:
        if not self._path.exists() or (done := self._path.stat().st_size) > self.size:
            return 0
        start = max(done - OVERLAP_BYTES, 0)
        with self._path.open("rb") as file:
            file.seek(start)
            tail = file.read(done - start)
        return done if tail == (await self._remote.read(start, done - start)).tobytes() else 0

    def _check_digest(self) -> None:
        if self._entry is None or self._entry.sha256 is None:
            return
        with self._path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != self._entry.sha256:
            self.discard()
            raise FileError(
                f"{self.name} does not have the SHA-256 that the catalogue gives, so it was "
                "deleted. Try again, or give its address to take it as it is."
            )

    def discard(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        self._remote.close()
        self._current.close()


def downloadable(sources: list[Source]) -> list[Source]:
    if sys.platform == "emscripten":
        return sources
    return [Download(source) if isinstance(source, UrlSource) else source for source in sources]


def kept_path(entry: CatalogueEntry) -> Path:
    """A file with a known hash is the same from every hub."""
    name = unquote(entry.url.rpartition("/")[2])
    return _cache() / "models" / _key(entry.sha256 or entry.url) / name


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(root) if root else Path.home() / ".cache") / "rwkv-web"
