"""One version of a file on a server, read by range or as a stream."""

import errno
import io
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import IO

import httpx2 as httpx

from rwkv_web.errors import FileError
from rwkv_web.sources.address import Address, download_error
from rwkv_web.sources.native.responses import (
    Version,
    is_compressed,
    range_start,
    request,
    version_of,
)
from rwkv_web.sources.native.retry import with_retries
from rwkv_web.sources.ranges import SMALL_BLOCK_BYTES

CHUNK_BYTES = 1 << 20


def storage_error(address: Address, error: OSError) -> FileError:
    """The error for a download that cannot be written to the disk."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    cause = f"{error.strerror} ({error.filename})" if error.filename else str(error.strerror)
    return download_error(address, "storage-full" if is_full else "storage-refused", cause)


class HttpReader:
    """Reads a file, and fails rather than mix two versions of it. `open` must come first.

    Every request goes to the first address. The one that a hub redirects to is signed for a single
    range, and expires.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.size = 0
        self.version = Version(0, {}, None)
        self._head = b""
        # The whole file, if it was read in one piece or its server ignores Range.
        self._whole: IO[bytes] | None = None

    async def open(self) -> None:
        """Learn the size and the start of the file, in one request if the server allows."""
        await with_retries(self._open)

    async def read(self, wanted: range) -> bytes:
        if wanted.stop <= len(self._head):
            return self._head[wanted.start : wanted.stop]
        if self._whole:
            return self._read_whole(wanted)
        data = await with_retries(partial(self._fetch_range, wanted))
        if len(data) == self.size and not self._whole:
            self._whole = io.BytesIO(data)
        return data

    async def stream(self, start: int, write: Callable[[bytes], object]) -> None:
        """Give `write` the file from `start` to its end, over as many connections as that takes."""
        position = start

        def consume(chunk: bytes) -> None:
            nonlocal position
            if position + len(chunk) > self.size:
                raise download_error(self.address, "wrong-size")
            position += len(chunk)
            write(chunk)

        async def attempt() -> None:
            await self._stream_once(position, consume)
            if position < self.size:
                raise download_error(self.address, "network", "the transfer was cut off")

        if self._whole or len(self._head) == self.size:
            while position < self.size:
                consume(await self.read(range(position, min(position + CHUNK_BYTES, self.size))))
        elif position < self.size:
            await with_retries(attempt, position=lambda: position)

    def close(self) -> None:
        if self._whole:
            self._whole.close()
        self._whole = None

    async def _open(self) -> None:
        async with request(self.address, f"0-{SMALL_BLOCK_BYTES - 1}") as response:
            if response.status_code == 416:  # only an empty file has no first byte
                return
            self.version = version_of(response)
            if range_start(response) is None and response.status_code == 200:
                await self._open_whole(response)
                return
            if self.version.size is not None and not is_compressed(response):
                self.size = self.version.size
                first_block = range(min(self.size, SMALL_BLOCK_BYTES))
                self._head = await self._range_body(response, first_block)
                return
        # Ranges of a compressed form are of no use, and neither are those of an unknown size.
        async with request(self.address) as response:
            await self._open_whole(response)

    async def _open_whole(self, response: httpx.Response) -> None:
        self.size = await self._spool(response)
        self.version = replace(version_of(response), size=self.size)

    async def _fetch_range(self, wanted: range) -> bytes:
        async with request(self.address, f"{wanted.start}-{wanted.stop - 1}") as response:
            self._check_version(response)
            if range_start(response) is not None or response.status_code == 206:
                return await self._range_body(response, wanted)
            # The server has stopped honouring ranges.
            if await self._spool(response) != self.size:
                self.close()
                raise download_error(self.address, "changed")
        return self._read_whole(wanted)

    async def _stream_once(self, start: int, consume: Callable[[bytes], None]) -> None:
        async with request(self.address, f"{start}-") as response:
            self._check_version(response)
            # A server that ignores Range starts again, with bytes that are here already.
            to_skip = start - (range_start(response) or 0)
            if to_skip < 0:
                raise download_error(self.address, "wrong-range")
            async for chunk in response.aiter_bytes(CHUNK_BYTES):
                if to_skip < len(chunk):
                    consume(chunk[to_skip:])
                to_skip = max(to_skip - len(chunk), 0)

    def _check_version(self, response: httpx.Response) -> None:
        if response.status_code == 416 or version_of(response).differs_from(self.version):
            raise download_error(self.address, "changed")

    async def _range_body(self, response: httpx.Response, wanted: range) -> bytes:
        data = bytearray()
        if range_start(response) == wanted.start:
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > len(wanted):  # the server may be sending all the rest
                    break
        if len(data) < len(wanted):
            raise download_error(self.address, "wrong-range")
        return bytes(memoryview(data)[: len(wanted)])

    async def _spool(self, response: httpx.Response) -> int:
        """Take a whole file into a temporary one, and give its size."""
        file = None
        try:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (stays until `close`)
            async for chunk in response.aiter_bytes(CHUNK_BYTES):
                if file.write(chunk) < len(chunk):
                    raise OSError(errno.ENOSPC, "No space left on device")
        except BaseException as error:
            if file:
                file.close()
            if isinstance(error, OSError):
                raise storage_error(self.address, error) from None
            raise
        self.close()
        self._whole = file
        return file.tell()

    def _read_whole(self, wanted: range) -> bytes:
        assert self._whole
        self._whole.seek(wanted.start)
        return self._whole.read(len(wanted))
