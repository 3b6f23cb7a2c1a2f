"""Kept files in a browser: the page's own library, which the JavaScript client's worker lends."""

from typing import Any

import js
from pyodide.ffi import JsException, create_proxy, to_js

from rwkv_web.errors import FileError
from rwkv_web.sources.browser import BlobSource
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.keeper import CannotKeepError, Shelf
from rwkv_web.sources.remote import UnreachableError, UrlSource
from rwkv_web.sources.source import Progress, Source


async def open_shelf() -> Shelf | None:
    """None in another Pyodide than the client's, and where the browser refuses storage."""
    try:
        import rwkv_web_library

        library = await rwkv_web_library.open()
        return BrowserShelf(library) if await library.canKeep() else None
    except (ImportError, JsException):
        return None


class BrowserShelf:
    """`library` is `web/client/library.ts`."""

    def __init__(self, library: Any) -> None:
        self._library = library

    async def find(self, url: str, entry: CatalogueEntry | None) -> Source | None:
        file = await self._library.findCopy(_named(url, entry))
        return None if file is None else BlobSource(file)

    async def add(
        self, remote: UrlSource, entry: CatalogueEntry | None, progress: Progress | None
    ) -> Source:
        mark = remote.headers.get("etag") or remote.headers.get("last-modified")
        served = to_js({"name": remote.name, "url": remote.url, "bytes": remote.size, "mark": mark})
        failures: list[Exception] = []
        stop = js.AbortController.new()

        def report(done: int) -> None:
            try:
                if progress:
                    progress("download", done, remote.size)
            except Exception as failure:
                failures.append(failure)
                stop.abort()

        reporter = create_proxy(report)
        try:
            named = _named(remote.url, entry)
            outcome = await self._library.addCopy(named, served, reporter, stop.signal)
        finally:
            stop.abort()  # which pauses the download, if this task was cancelled
            reporter.destroy()
        if failures:
            raise failures[0]
        if not isinstance(outcome, str):
            return BlobSource(outcome)
        if outcome == "hash":
            raise FileError(
                f"{remote.name} does not have the SHA-256 that was published for it, so it was "
                "deleted. Try again."
            )
        if outcome in ("network", "server", "rate"):
            advice = entry.if_unreachable if entry else ""
            raise UnreachableError(
                f"The download of {remote.name} broke off. Try again: it goes on from where it "
                f"stopped. {advice}".strip()
            )
        cause = "is full" if outcome == "full" else f"did not take it ({outcome})"
        raise CannotKeepError(f"Cannot keep {remote.name}: the browser's storage {cause}.")

    async def discard(self, url: str, entry: CatalogueEntry | None) -> None:
        await self._library.discardCopy(_named(url, entry))


def _named(url: str, entry: CatalogueEntry | None) -> str:
    return url if entry is None else "modelscope:" * entry.on_modelscope + entry.name
