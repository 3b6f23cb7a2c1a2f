"""Requests for files, and what their responses say."""

import asyncio
import email.utils
import functools
import re
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2 as httpx

from rwkv_web.errors import FileError
from rwkv_web.sources.address import Address, download_error
from rwkv_web.sources.downloader import Freshness

SILENCE_SECONDS = 45  # a connection that is silent for this long has failed
REVALIDATION_SECONDS = 5  # for a server to say whether a cached copy is current
DEFAULT_WAIT_SECONDS = 60  # after a 429 that does not say how long

_VALIDATORS = ("etag", "last-modified")  # in the order in which they decide
_CONTENT_RANGE = re.compile(r"bytes (\d{1,20})-\d{1,20}/(\d{1,20})")
_SECONDS_TO_RESET = re.compile(r";\s*t=(\d{1,9})")  # Hugging Face's: "resolvers";r=0;t=55
_SHA256 = re.compile(r'"?([0-9a-f]{64})"?')  # for a small file a hub gives git's SHA-1 instead


@dataclass(frozen=True)
class Version:
    """What tells one version of a file from another, as far as it is known."""

    size: int | None
    validators: Mapping[str, str]  # the ETag and Last-Modified headers
    sha256: str | None

    def differs_from(self, other: "Version") -> bool:
        """Whether the files differ: by hash, or else by size and ETag, or else by size and date."""
        if self.sha256 and other.sha256:
            return self.sha256 != other.sha256
        if self.size is not None and other.size is not None and self.size != other.size:
            return True
        for name in _VALIDATORS:
            if name in self.validators and name in other.validators:
                return self.validators[name] != other.validators[name]
        return False


@asynccontextmanager
async def request(
    address: Address, byte_range: str | None = None, method: str = "GET"
) -> AsyncIterator[httpx.Response]:
    """A response that holds the file or a part of it, or is a 416. Its body is not yet read."""
    headers = {"User-Agent": "rwkv-web", "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    client = _new_client(address)
    try:
        async with client, client.stream(method, address.url, headers=headers) as response:
            _check(response, address)
            yield response
    except httpx.RemoteProtocolError:
        raise download_error(address, "network", "the transfer was cut off") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or "the server did not answer"
        raise download_error(address, "network", cause.rstrip(".")) from None


def _new_client(address: Address) -> httpx.AsyncClient:
    """A client for one request. A shared one would be tied to one event loop, and need closing."""
    try:
        return httpx.AsyncClient(
            verify=_tls_context(), follow_redirects=True, timeout=SILENCE_SECONDS
        )
    except (ValueError, httpx.InvalidURL):
        cause = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http://, https:// or socks5:// URL"
        raise download_error(address, "network", cause) from None


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _check(response: httpx.Response, address: Address) -> None:
    status = response.status_code
    # Hugging Face answers 401 for a repository that does not exist, as for a private one.
    if status in (404, 410) or response.headers.get("x-error-code") == "RepoNotFound":
        raise download_error(address, "not-found")
    if status in (401, 403):
        raise download_error(address, "gated")
    if status == 429:
        raise download_error(address, "rate-limited", seconds=seconds_to_wait(response.headers))
    if status == 416:
        return
    if status not in (200, 206):
        raise download_error(address, "server", status=status)
    # Such as a network's sign-in page, or the page that a host gives for every unknown path.
    if response.headers.get("content-type", "").startswith("text/html"):
        raise download_error(address, "web-page")


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """What a 429 asks for: in `Retry-After`, as seconds or a date, or else in `RateLimit`."""
    asked = headers.get("retry-after", "").strip()
    date = email.utils.parsedate_tz(asked)
    until_reset = _SECONDS_TO_RESET.search(headers.get("ratelimit", ""))
    if asked.isdecimal():
        seconds = float(asked)
    elif date:
        seconds = email.utils.mktime_tz(date) - time.time()
    elif until_reset:
        seconds = float(until_reset[1])
    else:
        seconds = DEFAULT_WAIT_SECONDS
    return max(seconds, 1)


def range_start(response: httpx.Response) -> int | None:
    """Where a partial body starts in the file. ModelScope sends one with status 200."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    return int(match[1]) if match else None


def is_compressed(response: httpx.Response) -> bool:
    """Whether the sizes and ranges in the headers are those of a compressed form."""
    return response.headers.get("content-encoding", "identity") != "identity"


def version_of(response: httpx.Response) -> Version:
    validators = {name: response.headers[name] for name in _VALIDATORS if name in response.headers}
    return Version(_file_size(response), validators, _published_sha256(response))


def _file_size(response: httpx.Response) -> int | None:
    if is_compressed(response):
        return None
    match = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if match:
        return int(match[2])
    length = response.headers.get("content-length", "")
    return int(length) if response.status_code == 200 and length.isdecimal() else None


def _published_sha256(response: httpx.Response) -> str | None:
    """Hugging Face states it on its redirect."""
    for hop in [*response.history, response]:
        match = _SHA256.fullmatch(hop.headers.get("x-linked-etag", ""))
        if match:
            return match[1]
    return None


async def revalidate(address: Address, cached: Version) -> Freshness:
    """Ask the server whether it still has this version. None of the file is read."""
    try:
        async with asyncio.timeout(REVALIDATION_SECONDS):
            current = await _current_version(address)
    except TimeoutError:
        return Freshness.UNCONFIRMED
    except FileError as error:
        return Freshness.REMOVED if error.reason == "not-found" else Freshness.UNCONFIRMED
    return Freshness.OUTDATED if current.differs_from(cached) else Freshness.CURRENT


async def _current_version(address: Address) -> Version:
    try:
        async with request(address, method="HEAD") as response:
            return version_of(response)
    except FileError as error:
        if error.reason not in ("gated", "server"):
            raise
    # A signed URL, or a simple server, may refuse HEAD.
    async with request(address, "0-0") as response:
        return version_of(response)
