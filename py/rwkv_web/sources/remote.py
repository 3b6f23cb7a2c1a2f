"""A URL read by Range requests. The platform supplies the requests themselves."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote, urljoin, urlsplit
from weakref import WeakValueDictionary

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.replies import (
    Reply,
    Request,
    TransferError,
    content_range,
    is_replaced,
    linked_sha256,
    seconds_to_wait,
)
from rwkv_web.sources.source import UNNAMED, MemorySource, Progress, Source
from rwkv_web.sources.window import Window

# A header is read in a few scattered places, which share recent blocks.
BLOCK = 64 << 10
KEPT_BLOCKS = 64
# More small requests than a header takes, or one large read, show that the file is being read.
HEADER_REQUESTS = 6
LARGE_READ = 1 << 20

RETRY_SECONDS = (0.2, 1.0)
LONGEST_WAIT = 330  # seconds, in all, for one request. Hugging Face counts by five minutes.

_PASSING = (408, 429, 500, 502, 503, 504)

# By host: whether the address that it redirects to serves a second range. Hugging Face signs one
# for a single range. Finding out costs a refusal, so it is done once.
_redirects_last: dict[str, bool] = {}


class NotFoundError(FileError):
    """The server refuses the address or has nothing there."""


class UnreachableError(FileError):
    """The server does not answer, or keeps failing."""


class UrlSource(Source):
    """Once a server sends the whole file in place of a range, that copy is read instead."""

    def __init__(self, url: str, request: Request, entry: CatalogueEntry | None) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise FileError(f"{url!r:.200} is not a valid address.") from None
        on_web = parts.scheme in ("http", "https")
        super().__init__((on_web and unquote(parts.path.rpartition("/")[2])) or UNNAMED, 0)
        self.url = url
        # Passwords and signed queries stay out of messages.
        self._host = parts.netloc.rpartition("@")[2]
        self._shown = (
            f"{parts.scheme}://{self._host}{parts.path}" if on_web else f"the {parts.scheme}: URL"
        )
        self._request, self._entry = request, entry
        self._direct = url  # where redirects led last time
        self._trial = asyncio.Lock()  # of that address, which reads in flight wait for
        self._busy_until = 0.0  # on the monotonic clock
        self._skimming, self._small_requests = False, 0
        self._window: Window | None = None
        self.headers: Mapping[str, str] = {}  # of the first reply
        self._whole: Source | None = None
        self._blocks: dict[int, Bytes] = {}  # by index, the latest used last
        self._fetching: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    @classmethod
    async def open(
        cls, url: str, request: Request, entry: CatalogueEntry | None = None
    ) -> "UrlSource":
        """One request learns the size, whether ranges work, and the start of the file."""
        source = cls(url, request, entry)
        reply = await source._get(range(BLOCK))
        source.headers = reply.headers
        if reply.status == 416:  # only an empty file has no first byte
            source._whole = MemorySource(b"")
        elif reply.status == 206 and (size := await source._size(reply)):
            assert reply.body
            source.size = size
            if reply.body.size == min(size, BLOCK):
                source._blocks[0] = await reply.body.read(0, reply.body.size)
        else:
            source._whole = (reply if reply.status == 200 else await source._get(None)).body
        if source._whole:
            source.size, source._whole.name = source._whole.size, source.name
        elif not source.size:
            raise source._misread()
        return source

    @property
    def sha256(self) -> str | None:
        """As the catalogue or the hub gives it."""
        return (self._entry and self._entry.sha256) or linked_sha256(self.headers)

    @property
    def is_past_its_header(self) -> bool:
        return self._small_requests > HEADER_REQUESTS

    async def _size(self, reply: Reply) -> int | None:
        if reply.headers.get("content-encoding", "identity") != "identity":
            return None  # the ranges are of the compressed form
        if stated := content_range(reply.headers):
            sent, size = stated
            return size if sent.start == 0 else None
        try:  # another origin may hide Content-Range, but not Content-Length
            head = await self._request("HEAD", self.url, None)
        except TransferError:
            return None
        length = head.headers.get("content-length", "")
        return int(length) if head.status == 200 and length.isdecimal() else None

    async def expect_reading(self, progress: Progress | None = None) -> None:
        self._skimming = False

    def expect_skimming(self) -> None:
        self._skimming, self._small_requests, self._window = True, 0, None

    async def _read(self, offset: int, size: int) -> Bytes:
        if self._whole:
            return await self._whole.read(offset, size)
        indices = range(offset // BLOCK, (offset + size - 1) // BLOCK + 1)
        if not all(index in self._blocks or index in self._fetching for index in indices):
            self._small_requests += 1
            if not self._skimming and (
                self._window or size >= LARGE_READ or self._small_requests > HEADER_REQUESTS
            ):
                self._window = self._window or Window(self.size, self._body)
                return await self._window.read(offset, size)
            if size >= BLOCK:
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
        return await (await self._body(wanted)).read(0, len(wanted))

    async def _body(self, wanted: range) -> Source:
        if not self._whole:
            reply = await self._get(wanted)
            body = self._checked(reply, wanted)
            if reply.status != 200:
                return body
            self.close()
            self._whole = body
        return MemorySource((await self._whole.read(wanted.start, len(wanted))).data)

    def _checked(self, reply: Reply, wanted: range) -> Source:
        """The body, if it is the part that was asked for, of the file that was opened."""
        start, size = wanted.start, self.size
        if stated := content_range(reply.headers):
            start, size = stated[0].start, stated[1]
        elif reply.status == 200 and reply.body:
            size = reply.body.size
        if reply.body is None or size != self.size or is_replaced(self.headers, reply.headers):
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
        pauses, patience = list(RETRY_SECONDS), float(LONGEST_WAIT)
        while True:
            while (wait := self._busy_until - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                reply = await self._ask(wanted)
            except TransferError as error:
                cause, advice = str(error), "Check the connection and try again"
            else:
                if reply.status in (200, 206, 416):
                    return reply
                cause, advice = f"the server answered {reply.status}", _advice(reply.status)
                if reply.status not in _PASSING:
                    raise NotFoundError(f"Cannot fetch {self._shown}: {cause}. {advice}.")
                if (asked := seconds_to_wait(reply)) is not None:
                    wait = max(asked, 1)
                    if (patience := patience - wait) >= 0:
                        self._hold_requests(wait)
                        continue
                    pauses, advice = [], f"Try again in {math.ceil(wait / 60):,} min, as it asks"
            if not pauses:
                other_hub = self._entry.if_unreachable if self._entry else ""
                message = f"Cannot fetch {self._shown}: {cause}. {advice}. {other_hub}"
                raise UnreachableError(message.strip())
            await asyncio.sleep(pauses.pop(0))

    def _hold_requests(self, seconds: float) -> None:
        now = time.monotonic()
        if self._busy_until <= now:
            log = logging.getLogger("rwkv_web")
            log.warning("%s is busy. Waiting %.0f s, as it asks.", self._host, seconds)
        self._busy_until = max(self._busy_until, now + seconds)

    async def _ask(self, wanted: range | None) -> Reply:
        """Skips the redirect where that works."""
        async with self._trial:
            if self._host not in _redirects_last and (reply := await self._ask_direct(wanted)):
                return reply
        if _redirects_last.get(self._host) and (reply := await self._ask_direct(wanted)):
            return reply
        reply = await self._request("GET", self.url, wanted)
        self._direct = reply.url if reply.body else self.url
        return reply

    async def _ask_direct(self, wanted: range | None) -> Reply | None:
        """None if there is no such address, or it is refused."""
        if self._direct == self.url:
            return None
        try:
            reply = await self._request("GET", self._direct, wanted)
        except TransferError:  # a browser is told no more of a refusal without CORS headers
            _redirects_last.setdefault(self._host, False)
            return None
        if reply.status in _PASSING:
            return reply
        _redirects_last.setdefault(self._host, reply.body is not None)
        return reply if reply.body else None

    async def sibling(self, name: str) -> Source | None:
        if self.name == UNNAMED or (url := url_beside(self.url, name)) is None:
            return None
        try:
            other = await UrlSource.open(url, self._request)
        except NotFoundError:
            return None
        other._skimming = self._skimming
        return other

    def close(self) -> None:
        if self._whole:
            self._whole.close()
        self._whole, self._blocks, self._window = None, {}, None


def url_beside(url: str, name: str) -> str | None:
    if name in ("", ".", "..") or "/" in name:
        return None
    return urljoin(url, quote(name, safe="", errors="replace"))


def _advice(status: int) -> str:
    if status in (401, 403):
        return "It may need a sign-in: download it yourself"
    if status == 429:
        return "It has had too many requests: try again in five minutes"
    return "Try again later" if status in _PASSING else "Check the address"
