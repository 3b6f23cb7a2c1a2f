"""Downloads outside a browser. What has arrived stays, so that the next attempt resumes."""

import asyncio
import hashlib
import os
import sys
from pathlib import Path

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.local import FileSource
from rwkv_web.sources.remote import UrlSource
from rwkv_web.sources.source import Progress, Source

RANGE_BYTES = 16 << 20
OVERLAP_BYTES = 1 << 20  # fetched again, to see that the server still has the same file


def cache_folder() -> Path:
    if folder := os.environ.get("RWKV_WEB_CACHE"):
        return Path(folder).expanduser()
    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(root) if root else Path.home() / ".cache") / "rwkv-web"


def key_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


async def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return (await asyncio.to_thread(hashlib.file_digest, file, "sha256")).hexdigest()


async def download(remote: UrlSource, path: Path, report: Progress | None) -> str:
    """Fills the file from where it ends, checks it, and gives its SHA-256."""
    remote.expect_skimming()
    path.parent.mkdir(parents=True, exist_ok=True)
    done = await _usable_bytes(remote, path)
    with path.open("r+b" if done else "wb") as file:
        file.seek(done)
        while done < remote.size:
            data = await remote.read(done, min(RANGE_BYTES, remote.size - done))
            done += file.write(data.data)
            if report:
                report("download", done, remote.size)
    digest = await digest_of(path)
    if remote.sha256 not in (None, digest):
        path.unlink()
        raise FileError(
            f"{remote.name} does not have the SHA-256 that was published for it, so it was "
            "deleted. Try again."
        )
    return digest


async def _usable_bytes(remote: UrlSource, path: Path) -> int:
    if not path.exists() or (done := path.stat().st_size) > remote.size:
        return 0
    start = max(done - OVERLAP_BYTES, 0)
    with path.open("rb") as file:
        file.seek(start)
        tail = file.read(done - start)
    return done if tail == (await remote.read(start, done - start)).tobytes() else 0


class Download(Source):
    """The converter's input: read by range at first, downloaded once accepted, and not kept."""

    def __init__(self, remote: UrlSource) -> None:
        super().__init__(remote.name, remote.size)
        remote.expect_skimming()
        self._remote = remote
        self._current: Source = remote
        self._path = (
            cache_folder() / "downloads" / f"{key_of(f'{remote.size} {remote.url}')}.partial"
        )

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._current.read(offset, size)

    async def sibling(self, name: str) -> Source | None:
        other = await self._remote.sibling(name)
        return Download(other) if isinstance(other, UrlSource) else other

    async def fetch(self, report: Progress | None) -> None:
        try:
            await download(self._remote, self._path, report)
            self._current = FileSource(self._path)
        except OSError as error:
            raise FileError(f"Cannot download to {self._path.parent}: {error.strerror}.") from None
        self._remote.close()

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
