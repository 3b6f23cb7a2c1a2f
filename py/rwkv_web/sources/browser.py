"""Blobs and `fetch`, in Pyodide. A Blob stays with the browser; only slices enter the heap."""

from pathlib import Path
from typing import Any

import js
import numpy as np
from pyodide.ffi import JsException, JsProxy, to_js

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.keeper import DownloadOptions, open_remote
from rwkv_web.sources.replies import HEADERS, Reply, TransferError, meant_status, range_header
from rwkv_web.sources.source import UNNAMED, Source


class BlobSource(Source):
    def __init__(self, blob: Any) -> None:
        super().__init__(getattr(blob, "name", None) or UNNAMED, int(blob.size))
        self.blob = blob

    async def _read(self, offset: int, size: int) -> Bytes:
        try:
            buffer = await self.blob.slice(offset, offset + size).arrayBuffer()
        except JsException:
            buffer = None
        if buffer is None or buffer.byteLength != size:
            raise FileError(
                f"The browser cannot read {self.name}. It may be a folder, or have been moved or "
                "changed since it was chosen. Choose it again."
            )
        return _copied(buffer, 0, size)


class _BufferSource(Source):
    """A range that has arrived. It stays in JavaScript, since Pyodide's heap never shrinks."""

    def __init__(self, buffer: Any, limit: int) -> None:
        super().__init__(UNNAMED, min(buffer.byteLength, limit))
        self._buffer = buffer

    async def _read(self, offset: int, size: int) -> Bytes:
        return _copied(self._buffer, offset, size)


def items_of(what: Any) -> list[object] | None:
    """The items of a JavaScript array or FileList."""
    return list(what) if _kind(what) in ("Array", "FileList") else None


async def open_source(what: Any, downloads: DownloadOptions | None) -> Source | None:
    """None for what is not the browser's to open, such as a path in Pyodide's file system."""
    kind = _kind(what)
    if kind in ("Blob", "File"):
        return BlobSource(what)
    if kind in ("ArrayBuffer", "Uint8Array"):
        return BlobSource(js.Blob.new(js.Array.of(what)))
    if kind == "URL":
        return await open_remote(what.href, None, downloads)
    if not isinstance(what, str) or not what or _is_path(what):
        return None
    try:
        url = js.URL.new(what, js.location.href).href
    except JsException:
        raise FileError(f"{what!r:.200} is not a valid address.") from None
    return await open_remote(url, None, downloads)


def _is_path(text: str) -> bool:
    try:
        return Path(text).exists()
    except OSError:
        return False


def _kind(what: Any) -> str:
    """The JavaScript class, in a way that holds for objects from another frame."""
    if not isinstance(what, JsProxy):
        return ""
    return str(js.Object.prototype.toString.call(what))[len("[object ") : -1]


def _copied(buffer: Any, offset: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    js.Uint8Array.new(buffer, offset, size).assign_to(data)
    return data


async def request(method: str, url: str, wanted: range | None) -> Reply:
    controller = js.AbortController.new()
    try:
        response = await js.fetch(
            url,
            method=method,
            headers=to_js(range_header(wanted)),
            referrerPolicy="no-referrer",
            cache="no-store",  # the HTTP cache takes ranges of one URL one at a time
            signal=controller.signal,
        )
        headers = {
            name: response.headers.get(name) for name in HEADERS if response.headers.has(name)
        }
        status = meant_status(response.status, headers, wanted)
        body: Source | None = None
        if method == "GET" and status == 200:
            body = BlobSource(await response.blob())
        elif wanted and status == 206:
            body = _BufferSource(await response.arrayBuffer(), len(wanted))
        return Reply(status, response.url, headers, body)
    except JsException:
        raise TransferError(
            "the network failed, the browser ran out of room, or the server does not let other "
            "sites read it (CORS)"
        ) from None
    finally:
        controller.abort()  # stops a transfer that was cancelled or whose body is not wanted
