"""Inputs that are on a server: read by range at first, and downloaded once they are accepted."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rwkv_web.arrays import Bytes
from rwkv_web.convert.writing import Meter, Progress
from rwkv_web.errors import FileError
from rwkv_web.sources import FileSource, Source, open_sources
from rwkv_web.sources.remote import UrlSource

CATALOGUE = Path(__file__).parents[1] / "data" / "catalogue.json"
RANGE_BYTES = 16 << 20
OVERLAP_BYTES = 1 << 20  # fetched again, to see that the server still has the same file


class Download(Source):
    """What has arrived stays in the cache until a conversion succeeds, so the next one resumes."""

    def __init__(self, remote: UrlSource, sha256: str | None = None) -> None:
        super().__init__(remote.name, remote.size)
        self._remote, self._sha256 = remote, sha256
        self._current: Source = remote
        key = hashlib.sha256(f"{remote.size} {remote.url}".encode()).hexdigest()[:32]
        self._path = _cache() / f"{key}.partial"

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._current.read(offset, size)

    async def sibling(self, name: str) -> Source | None:
        other = await self._remote.sibling(name)
        return Download(other) if isinstance(other, UrlSource) else other

    async def fetch(self, report: Progress | None) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            done = await self._usable_bytes()
            meter = Meter(report, "download", self.size, done)
            with self._path.open("r+b" if done else "wb") as file:
                file.seek(done)
                for start in range(done, self.size, RANGE_BYTES):
                    data = await self._remote.read(start, min(RANGE_BYTES, self.size - start))
                    await meter.advance(file.write(data.data))
            self._check_digest()
            self._current = FileSource(self._path)
        except OSError as error:
            raise FileError(f"Cannot download to {self._path.parent}: {error.strerror}.") from None

    async def _usable_bytes(self) -> int:
        if not self._path.exists() or (done := self._path.stat().st_size) > self.size:
            return 0
        start = max(done - OVERLAP_BYTES, 0)
        with self._path.open("rb") as file:
            file.seek(start)
            tail = file.read(done - start)
        return done if tail == (await self._remote.read(start, done - start)).tobytes() else 0

    def _check_digest(self) -> None:
        if self._sha256 is None:
            return
        with self._path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != self._sha256:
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


async def open_input(what: object) -> list[Source]:
    """As `open_sources`, with names from the catalogue. A file of the same name comes first."""
    entry = _entry(what) if isinstance(what, str) and not os.path.lexists(what) else {}
    sources = await open_sources(entry.get("url", what))
    if sys.platform == "emscripten":
        return sources
    return [Download(s, entry.get("sha256")) if isinstance(s, UrlSource) else s for s in sources]


def _entry(name: str) -> dict[str, Any]:
    catalogue = json.loads(CATALOGUE.read_bytes())
    hub = (os.environ.get("HF_ENDPOINT") or catalogue["hub"]).rstrip("/")
    for entry in catalogue["models"]:
        if entry["name"] == name.strip().lower():
            path = quote("{repo}/resolve/{revision}/{path}".format_map(entry))
            return {**entry, "url": f"{hub}/{path}"}
    return {}


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(root) if root else Path.home() / ".cache") / "rwkv-web" / "downloads"
