"""Sources in Pyodide: Blobs, and the JavaScript download library in `web/downloads/engine/`.

A Blob stays with the browser. Only the slices that are read enter Python's heap.
"""

import importlib.resources
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import js
import numpy as np
from pyodide.code import run_js
from pyodide.ffi import JsException, JsProxy, create_proxy, to_js

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.address import Address, download_error
from rwkv_web.sources.downloader import CachedCopy, Downloader, Freshness, OnBytes, RemoteFile
from rwkv_web.sources.ranges import RangeSource
from rwkv_web.sources.source import UNNAMED, Progress, Source

# The library's reasons that Python has other words for, as (failure, cause).
_TRANSLATED = {
    "network": (
        "network",
        "the network failed, or the server does not let other sites read it (CORS)",
    ),
    "no-repository": ("not-found", ""),
    "storage-full": ("storage-full", "the browser's storage is full"),
    "storage-refused": ("storage-refused", "the browser refuses to store files"),
    "busy": ("storage-refused", "another tab is writing it"),
    "evicted": ("storage-refused", "the browser has evicted it"),
    "unreadable": ("storage-refused", "the browser cannot read it back"),
}

_wheel_library: Any = None  # once it has been imported


class BlobSource(Source):
    """A Blob, or a File."""

    def __init__(self, blob: Any) -> None:
        super().__init__(getattr(blob, "name", None) or UNNAMED, int(blob.size))
        self.blob = blob
        # These two are set while the file is being read through.
        self._direct: Any = None  # `DirectReader` of web/client/stored-files.ts
        self._ranges: RangeSource | None = None  # few large slices cost far less than many small

    async def expect_reading(self, progress: Progress | None = None) -> None:
        """A file of the library is read far more quickly if it is opened. Our worker can do so."""
        self._ranges = RangeSource(self.name, self.size, self._fetch)
        try:
            import rwkv_web_stored_files
        except ImportError:
            return
        if self._direct is None:
            self._direct = rwkv_web_stored_files.DirectReader.new(self.blob)
            await self._direct.open()

    def expect_skimming(self) -> None:
        self.close()

    def close(self) -> None:
        if self._direct is not None:
            self._direct.close()
        self._direct = None
        self._ranges = None

    async def _read(self, offset: int, size: int) -> Bytes:
        if self._direct is not None:
            data = np.empty(size, np.uint8)
            if self._direct.readInto(data, offset):
                return data
            self._direct.close()
            self._direct = None
        if self._ranges:
            return await self._ranges.read(offset, size)
        body = await self._fetch(range(offset, offset + size))
        return await body.read(0, size)

    async def _fetch(self, wanted: range) -> Source:
        try:
            buffer = await self.blob.slice(wanted.start, wanted.stop).arrayBuffer()
        except JsException:
            buffer = None
        if buffer is None or buffer.byteLength != len(wanted):
            raise FileError(
                f"The browser cannot read {self.name}. It may be a folder, or have been moved or "
                "changed since it was chosen. Choose it again.",
                reason="unreadable",
                file=self.name,
            )
        return _ArrayBufferSource(buffer)


class _ArrayBufferSource(Source):
    """A range that has arrived. It stays in JavaScript, since Pyodide's heap never shrinks."""

    def __init__(self, buffer: Any) -> None:
        super().__init__(UNNAMED, buffer.byteLength)
        self._buffer = buffer

    async def _read(self, offset: int, size: int) -> Bytes:
        return _copy_to_python(self._buffer, offset, size)


def to_python(what: Any) -> object:
    """A JavaScript array, URL, Blob or buffer as a list, a string or a Source. Others stay."""
    if not isinstance(what, JsProxy):
        return what
    # Unlike `instanceof`, this holds for objects from another frame.
    kind = str(js.Object.prototype.toString.call(what)).removeprefix("[object ").removesuffix("]")
    if kind in ("Array", "FileList"):
        return list(what)
    if kind == "URL":
        return what.href
    if kind in ("Blob", "File"):
        return BlobSource(what)
    if kind in ("ArrayBuffer", "Uint8Array"):
        return BlobSource(js.Blob.new(js.Array.of(what)))
    return what


def resolve_address(text: str) -> Address | None:
    """Text as a URL, which may be relative. None for a path in Pyodide's own file system."""
    if not text or _is_path(text):
        return None
    try:
        return Address(js.URL.new(text, js.location.href).href)
    except JsException:
        raise FileError(f"{text!r:.200} is not a valid address.") from None


def _is_path(text: str) -> bool:
    try:
        return Path(text).exists()
    except OSError:  # too long for a path
        return False


def _copy_to_python(buffer: Any, offset: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    js.Uint8Array.new(buffer, offset, size).assign_to(data)
    return data


async def open_downloader() -> Downloader:
    """Our own worker lends the whole library. Any other page has the wheel's, with no cache."""
    try:
        import rwkv_web_downloads
    except ImportError:
        return BrowserDownloader(await _import_wheel_library(), has_cache=False)
    try:
        return BrowserDownloader(await rwkv_web_downloads.importLibrary(), has_cache=True)
    except JsException as error:
        raise FileError(
            "rwkv-web-library.js could not be fetched. Check the connection, and reload the page.",
            reason="network",
            host=js.location.host,
        ) from error


async def _import_wheel_library() -> Any:
    global _wheel_library
    if _wheel_library is None:
        code = (importlib.resources.files(__package__) / "range-reader.js").read_text("utf-8")
        url = js.URL.createObjectURL(js.Blob.new(to_js([code]), type="text/javascript"))
        _wheel_library = await run_js("(url) => import(url)")(url)
    return _wheel_library


class BrowserDownloader(Downloader):
    """Passes each call on to the JavaScript library."""

    def __init__(self, library: Any, has_cache: bool) -> None:
        self._library = library
        self.has_cache = has_cache

    async def connect(self, address: Address) -> RemoteFile:
        with _library_call(address) as call:
            reader = await self._library.openReader(address.url, address.name, call.signal)
        return _BrowserFile(self._library, address, reader)

    async def has_copy(self, address: Address) -> bool:
        return bool(await self._library.hasCopy(_cache_key(address)))

    async def find_copy(self, address: Address) -> CachedCopy | None:
        found = await self._library.findCopy(_cache_key(address))
        if found is None:
            return None
        return CachedCopy(BlobSource(found.file), Freshness(found.freshness))


class _BrowserFile(RemoteFile):
    """The library's `RangeReader` of a file, and its `FileDownload` once that has begun."""

    def __init__(self, library: Any, address: Address, reader: Any) -> None:
        self.size = int(reader.size)
        self._library = library
        self._address = address
        self._reader = reader
        self._download: Any = None

    async def fetch(self, wanted: range) -> Source:
        with _library_call(self._address) as call:
            buffer = await self._reader.read(wanted.start, wanted.stop, call.signal)
        return _ArrayBufferSource(buffer)

    async def download(self, on_bytes: OnBytes) -> None:
        download = await self._prepared_download()
        with _library_call(self._address) as call:
            await download.run(call.callback(on_bytes), call.signal)

    async def commit(self) -> Source:
        download = await self._prepared_download()
        with _library_call(self._address):
            return BlobSource(await download.commit())

    async def discard(self) -> None:
        if self._download is not None:
            await self._download.discard()

    async def verify(self, on_bytes: OnBytes) -> None:
        download = await self._prepared_download()
        with _library_call(self._address) as call:
            await download.verify(call.callback(on_bytes), call.signal)

    async def _prepared_download(self) -> Any:
        if self._download is None:
            key = _cache_key(self._address)
            with _library_call(self._address) as call:
                self._download = await self._library.prepareDownload(key, self._reader, call.signal)
        return self._download


def _cache_key(address: Address) -> str:
    """The catalogue name, by which the page knows the file too, or else the URL."""
    if address.entry is None:
        return address.url
    return f"modelscope:{address.entry.name}" if address.entry.on_modelscope else address.entry.name


class _Call:
    """What one call into the library takes: an AbortSignal, and a way to call Python back."""

    def __init__(self) -> None:
        self._controller = js.AbortController.new()
        self._proxies: list[Any] = []
        self.signal = self._controller.signal
        self.callback_error: Exception | None = None

    def callback(self, function: Callable[[int], object]) -> Any:
        """`function` for JavaScript to call. If it raises, the call is aborted."""

        def guarded(value: int) -> None:
            try:
                function(value)
            except Exception as error:
                self.callback_error = error
                self._controller.abort()

        self._proxies.append(create_proxy(guarded))
        return self._proxies[-1]

    def end(self) -> None:
        self._controller.abort()  # stops the transfer, if the task was cancelled
        for proxy in self._proxies:
            proxy.destroy()


@contextmanager
def _library_call(address: Address) -> Iterator[_Call]:
    """Surrounds a call into the library, and turns its `DownloadError` into a `FileError`."""
    call = _Call()
    try:
        yield call
    except JsException as error:
        if call.callback_error:
            raise call.callback_error from None
        if error.name != "DownloadError":
            raise
        failure, cause = _TRANSLATED.get(error.reason, (error.reason, ""))
        raise download_error(address, failure, cause, **error.details.to_py()) from None
    finally:
        call.end()
    if call.callback_error:
        raise call.callback_error
