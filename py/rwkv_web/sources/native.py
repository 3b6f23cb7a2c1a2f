"""HTTP requests outside a browser."""

import asyncio
import http.client
import tempfile
import urllib.error
import urllib.request
from email.message import Message
from urllib.parse import quote

from rwkv_web.arrays import Bytes
from rwkv_web.sources.local import read_range
from rwkv_web.sources.remote import UrlSource
from rwkv_web.sources.replies import HEADERS, Reply, TransferError, meant_status, range_header
from rwkv_web.sources.source import UNNAMED, MemorySource, Source

TIMEOUT_SECONDS = 30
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


async def open_url(url: str) -> UrlSource:
    return await UrlSource.open(url, _request)


async def _request(method: str, url: str, wanted: range | None) -> Reply:
    try:
        request = urllib.request.Request(
            quote(url, safe="%/:=&?#+!$,;'@()*[]"),
            method=method,
            headers={"User-Agent": "rwkv-web", **range_header(wanted)},
        )
        response = await asyncio.to_thread(urllib.request.urlopen, request, timeout=TIMEOUT_SECONDS)
        with response:
            headers = _known(response.headers)
            status, body = meant_status(response.status, headers, wanted), None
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
