"""HTTP requests outside a browser."""

import asyncio
import http.client
import tempfile
import urllib.error
import urllib.request
from email.message import Message
from typing import IO
from urllib.parse import quote

from rwkv_web.arrays import Bytes
from rwkv_web.sources.local import read_range
from rwkv_web.sources.replies import HEADERS, Reply, TransferError, meant_status, range_header
from rwkv_web.sources.source import UNNAMED, MemorySource, Source

TIMEOUT_SECONDS = 30
PEEK_SECONDS = 5
CHUNK_BYTES = 1 << 20


class _SpooledSource(Source):
    """A whole file in a temporary one, which goes when it is closed."""

    def __init__(self) -> None:
        super().__init__(UNNAMED, 0)
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the source)

    async def _read(self, offset: int, size: int) -> Bytes:
        return read_range(self.file, self.name, offset, size)

    def close(self) -> None:
        self.file.close()


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Keeps the method, and the hash that a hub states on the way."""

    def __init__(self) -> None:
        self.linked: dict[str, str] = {}

    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        if "x-linked-etag" in headers:
            self.linked = {"x-linked-etag": headers["x-linked-etag"]}
        if following := super().redirect_request(req, fp, code, msg, headers, newurl):
            following.method = req.get_method()
        return following


async def peek(url: str) -> Reply | None:
    """What the server says of a file now, if it answers soon. None of the file is read."""
    for method, wanted in [("HEAD", None), ("GET", range(1))]:  # a signed URL may refuse HEAD
        try:
            reply = await request(method, url, wanted, peeking=True)
        except TransferError:
            return None
        if reply.status not in (400, 401, 403, 405, 501):
            break
    is_page = reply.headers.get("content-type", "").startswith("text/html")  # a network's sign-in
    return reply if reply.status in (200, 206) and not is_page else None


async def request(method: str, url: str, wanted: range | None, peeking: bool = False) -> Reply:
    try:
        asked = urllib.request.Request(
            quote(url, safe="%/:=&?#+!$,;'@()*[]"),
            method=method,
            headers={"User-Agent": "rwkv-web", **range_header(wanted)},
        )
        opener = urllib.request.build_opener(redirects := _Redirects())
        timeout = PEEK_SECONDS if peeking else TIMEOUT_SECONDS
        response = await asyncio.to_thread(opener.open, asked, timeout=timeout)
        with response:
            headers = _known(response.headers) | redirects.linked
            status, body = meant_status(response.status, headers, wanted), None
            if peeking:
                return Reply(status, response.url, headers, None)
            if method == "GET" and status == 200:
                body = await _download(response)
            elif wanted and status == 206:
                data = await asyncio.to_thread(response.read, len(wanted))
                if len(data) < len(wanted):
                    _check_complete(response)
                body = MemorySource(data)
            return Reply(status, response.url, headers, body)
    except urllib.error.HTTPError as error:
        error.close()
        return Reply(error.code, url, _known(error.headers), None)
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise TransferError(getattr(error, "reason", None) or error) from None


def _known(headers: Message) -> dict[str, str]:
    return {name: headers[name] for name in HEADERS if name in headers}


async def _download(response: http.client.HTTPResponse) -> Source:
    download = _SpooledSource()
    try:
        while chunk := await asyncio.to_thread(response.read, CHUNK_BYTES):
            download.size += download.file.write(chunk)
        _check_complete(response)
    except BaseException:
        download.close()
        raise
    return download


def _check_complete(response: http.client.HTTPResponse) -> None:
    if response.length:  # what Content-Length still promises
        raise TransferError("the download was cut off")
