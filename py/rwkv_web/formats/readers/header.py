"""A blocking file object over an asynchronous source, for parsing headers.

Parsers, ours and `zipfile`, read from bytes that are already fetched. When one reads past them,
more is fetched and the parser runs again from its start.
"""

import os
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from rwkv_web.formats.limits import MAX_HEADER_BYTES, check_header_size, damaged
from rwkv_web.sources import Source
from rwkv_web.sources.source import cut_off

Result = TypeVar("Result")

READ_AHEAD = 64 << 10


class _NotFetchedError(Exception):
    """A parser reached bytes that are not here yet."""


class HeaderFile:
    """A file object over one fetched range of a source. It fails where the source ends."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._start = 0
        self._data = b""
        self._position = 0

    async def parse(self, parser: Callable[["HeaderFile"], Result], at: int = 0) -> Result:
        """Run `parser` from byte `at`, and again with more of the file each time it runs out."""
        while True:
            self._position = at
            try:
                return parser(self)
            except _NotFetchedError as missing:
                await self._fetch(at, *missing.args)

    async def _fetch(self, origin: int, start: int, stop: int) -> None:
        """Fetches the bytes start..stop, and all between them and `origin`, where parsing began."""
        start = min(origin, start)
        stop = max(origin, stop)
        check_header_size(self.source, stop - start)
        if start < origin:  # a zip is read backwards from its end
            start = max(start - READ_AHEAD, 0)
        elif self._start == start:  # quadrupling the range keeps the restarts few
            stop = max(stop, start + min(4 * len(self._data), MAX_HEADER_BYTES))
        stop = min(max(stop, start + READ_AHEAD), self.source.size)
        self._data = (await self.source.read(start, stop - start)).tobytes()
        self._start = start

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self.source.size if size < 0 else start + size
        if start < self._start or stop > self._start + len(self._data):
            check_header_size(self.source, stop - start)
            if stop > self.source.size:
                raise cut_off(self.source, stop)
            raise _NotFetchedError(start, stop)
        self._position = stop
        return self._data[start - self._start : stop - self._start]

    def readline(self) -> bytes:
        at = self._position - self._start
        end = self._data.find(b"\n", at)
        if end < 0:
            end = len(self._data)  # reading past it fetches more
        return self.read(end + 1 - at)

    def ahead(self, likely_size: int) -> bytes:
        """What has been fetched past the position, for loops too long to call `read` in.

        `likely_size` bytes are fetched first, if they exist, so that the loop seldom runs twice.
        """
        stop = min(self._position + likely_size, self.source.size, MAX_HEADER_BYTES)
        if stop > self._start + len(self._data):
            raise _NotFetchedError(self._position, stop)
        return self._data[self._position - self._start :]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """The next values, in the notation of `struct`."""
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def text(self, size: int) -> str:
        """The next `size` bytes as a name. Bytes that are not UTF-8 show as escapes."""
        if size < 0:
            raise damaged(self.source, "a name has an impossible length")
        return self.read(size).decode(errors="backslashreplace")

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.source.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
