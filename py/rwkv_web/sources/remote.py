"""A URL read by Range requests. The platform supplies the requests themselves."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote, urljoin, urlsplit
from weakref import WeakValueDictionary

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.source import UNNAMED, MemorySource, Source

# Small tensors are many, and are not read in the file's order, so they share recent blocks.
BLOCK = 64 << 10
KEPT_BLOCKS = 64
RETRY_SECONDS = (0.2, 1.0)
HEADERS = ("content-range", "content-length", "content-encoding", "etag", "last-modified")

_CONTENT_RANGE = re.compile(r"bytes (\d{1,20})-\d{1,20}/(\d{1,20})")
_PASSING = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Reply:
    status: int
    url: str  # after redirects
    headers: Mapping[str, str]  # those of HEADERS that could be seen
    body: Source | None  # of a 206 in memory, of a 200 outside the Python heap


class TransferError(Exception):
    """The connection failed or was dropped."""


class NotFoundError(FileError):
    """The server refuses the address or has nothing there."""


# (method, url, the bytes wanted or None for all)
Request = Callable[[str, str, range | None], Awaitable[Reply]]


def range_header(wanted: range | None) -> dict[str, str]:
    """One plain range and no other header, which spares a browser its preflight."""
    return {"Range": f"bytes={wanted.start}-{wanted.stop - 1}"} if wanted else {}


class UrlSource(Source):
    """Once a server sends the whole file in place of a range, that copy is read instead."""

    def __init__(self, url: str, request: Request) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise FileError(f"{url!r:.200} is not a valid address.") from None
        on_web = parts.scheme in ("http", "https")
        super().__init__((on_web and unquote(parts.path.rpartition("/")[2])) or UNNAMED, 0)
        self.url = url
        # Passwords and signed queries stay out of messages.
        host = parts.netloc.rpartition("@")[2]
        self._shown = (
            f"{parts.scheme}://{host}{parts.path}" if on_web else f"the {parts.scheme}: URL"
        )
        self._request = request
        self._direct = url  # where redirects led last time
        self._first: Mapping[str, str] = {}  # the first reply's headers
        self._whole: Source | None = None
        self._blocks: dict[int, Bytes] = {}  # by index, the latest used last
        self._fetching: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    @classmethod
    async def open(cls, url: str, request: Request) -> "UrlSource":
        """One request learns the size, whether ranges work, and the start of the file."""
        source = cls(url, request)
        reply = await source._get(range(BLOCK))
        if reply.status == 416:  # only an empty file has no first byte
            source._whole = MemorySource(b"")
        elif reply.status == 206 and (size := await source._size(reply)):
            assert reply.body
            source.size, source._first = size, reply.headers
            if reply.body.size == min(size, BLOCK):
                source._blocks[0] = await reply.body.read(0, reply.body.size)
        else:
            source._whole = (reply if reply.status == 200 else await source._get(None)).body
        if source._whole:
            source.size, source._whole.name = source._whole.size, source.name
        elif not source.size:
            raise source._misread()
        return source

    async def _size(self, reply: Reply) -> int | None:
        if reply.headers.get("content-encoding", "identity") != "identity":
            return None  # the ranges are of the compressed form
        if match := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
            return int(match[2]) if int(match[1]) == 0 else None
        try:  # another origin may hide Content-Range, but not Content-Length
            head = await self._request("HEAD", self.url, None)
        except TransferError:
            return None
        length = head.headers.get("content-length", "")
        return int(length) if head.status == 200 and length.isdecimal() else None

    async def _read(self, offset: int, size: int) -> Bytes:
        if self._whole:
            return await self._whole.read(offset, size)
        indices = range(offset // BLOCK, (offset + size - 1) // BLOCK + 1)
        if size >= BLOCK and not all(index in self._blocks for index in indices):
            return await self._fetch(range(offset, offset + size))
        parts = []
        for index in indices:
            start = offset - index * BLOCK
            parts.append((await self._block(index))[max(start, 0) : start + size])
        return np.concatenate(parts)

    async def _block(self, index: int) -> Bytes:
        # Reads in flight together share one request.
        async with self._fetching.setdefault(index, asyncio.Lock()):
            block = self._blocks.pop(index, None)
            if block is None:
                block = await self._fetch(range(index * BLOCK, min((index + 1) * BLOCK, self.size)))
            self._blocks[index] = block
        if len(self._blocks) > KEPT_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return block

    async def _fetch(self, wanted: range) -> Bytes:
        if not self._whole:
            reply = await self._get(wanted)
            body = self._checked(reply, wanted)
            if reply.status != 200:
                return await body.read(0, len(wanted))
            self.close()
            self._whole = body
        return await self._whole.read(wanted.start, len(wanted))

    def _checked(self, reply: Reply, wanted: range) -> Source:
        """The body, if it is the part that was asked for, of the file that was opened."""
        start, size = wanted.start, self.size
        if match := _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "")):
            start, size = int(match[1]), int(match[2])
        elif reply.status == 200 and reply.body:
            size = reply.body.size
        # Mirrors of one file can disagree on either mark, so only all of them changing counts.
        marks = [m for m in ("etag", "last-modified") if m in self._first and m in reply.headers]
        replaced = marks and all(self._first[mark] != reply.headers[mark] for mark in marks)
        if reply.body is None or size != self.size or replaced:
            error = FileError(f"{self._shown} changed on the server while it was read. Try again.")
        elif reply.status == 206 and (start, reply.body.size) != (wanted.start, len(wanted)):
            error = self._misread()
        else:
            return reply.body
        if reply.body:
            reply.body.close()
        raise error

    def _misread(self) -> FileError:
        return FileError(
            f"The server of {self._shown} sent other bytes than were asked for. Download the file "
            "and open the copy."
        )

    async def _get(self, wanted: range | None) -> Reply:
        for pause in (0, *RETRY_SECONDS):
            if pause:
                await asyncio.sleep(pause)
            address = self.url if pause else self._direct  # a signed redirect may have expired
            try:
                reply = await self._request("GET", address, wanted)
            except TransferError as error:
                cause = str(error)
                continue
            if reply.status in (200, 206, 416):
                self._direct = reply.url or address
                return reply
            cause = f"the server answered {reply.status}"
            if reply.status not in _PASSING and address == self.url:
                gated = reply.status in (401, 403)
                advice = (
                    "It may need a sign-in: download it yourself" if gated else "Check the address"
                )
                raise NotFoundError(f"Cannot fetch {self._shown}: {cause}. {advice}.")
        raise FileError(f"Cannot fetch {self._shown}: {cause}. Check the connection and try again.")

    async def sibling(self, name: str) -> Source | None:
        if self.name == UNNAMED or name in ("", ".", "..") or "/" in name:
            return None
        try:
            return await UrlSource.open(
                urljoin(self.url, quote(name, safe="", errors="replace")), self._request
            )
        except NotFoundError:
            return None

    def close(self) -> None:
        if self._whole:
            self._whole.close()
        self._whole, self._blocks = None, {}
