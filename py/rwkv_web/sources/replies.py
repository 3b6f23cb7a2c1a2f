"""What an HTTP reply says, whichever platform made the request."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from rwkv_web.sources.source import Source

HEADERS = (
    "content-range",
    "content-length",
    "content-encoding",
    "content-type",
    "etag",
    "last-modified",
    "retry-after",
    "ratelimit",
    "x-linked-etag",  # a hub's SHA-256 of the file. It is on the redirect, which a page cannot read
)
MARKS = ("etag", "last-modified")

_CONTENT_RANGE = re.compile(r"bytes (\d{1,20})-(\d{1,20})/(\d{1,20})")
_SECONDS_TO_RESET = re.compile(r";\s*t=(\d{1,9})")  # Hugging Face's: "resolvers";r=0;t=55

Headers = Mapping[str, str]


@dataclass(frozen=True)
class Reply:
    status: int  # as `meant_status` gives it
    url: str  # after redirects
    headers: Headers  # those of HEADERS that could be seen
    body: Source | None  # of a 200 outside the Python heap


class TransferError(Exception):
    """The connection failed or was dropped."""


# (method, url, the bytes wanted or None for all)
Request = Callable[[str, str, range | None], Awaitable[Reply]]


def range_header(wanted: range | None) -> dict[str, str]:
    """One plain range and no other header, which spares a browser its preflight."""
    return {"Range": f"bytes={wanted.start}-{wanted.stop - 1}"} if wanted else {}


def content_range(headers: Headers) -> tuple[range, int] | None:
    """The bytes that were sent, and the size of the file."""
    match = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
    return (range(int(match[1]), int(match[2]) + 1), int(match[3])) if match else None


def stated_size(reply: Reply) -> int | None:
    """Of the whole file."""
    if reply.headers.get("content-encoding", "identity") != "identity":
        return None
    if stated := content_range(reply.headers):
        return stated[1]
    length = reply.headers.get("content-length", "")
    return int(length) if reply.status == 200 and length.isdecimal() else None


def linked_sha256(headers: Headers) -> str | None:
    """A small file has git's SHA-1 there."""
    match = re.fullmatch(r'"?([0-9a-f]{64})"?', headers.get("x-linked-etag", ""))
    return match[1] if match else None


def is_replaced(before: Headers, now: Headers) -> bool:
    """Mirrors of one file can disagree on either mark, so only all of them changing counts."""
    marks = [mark for mark in MARKS if mark in before and mark in now]
    return bool(marks) and all(before[mark] != now[mark] for mark in marks)


def meant_status(status: int, headers: Headers, wanted: range | None) -> int:
    """206 for a part of a file, which ModelScope may send as a 200."""
    if status != 200 or not wanted:
        return status
    if stated := content_range(headers):
        sent, size = stated
        return 200 if len(sent) == size else 206
    # Another origin may hide Content-Range, but not Content-Length.
    return 206 if headers.get("content-length") == str(len(wanted)) else 200


def seconds_to_wait(reply: Reply) -> float | None:
    """What a busy server asks for, if it says."""
    asked = reply.headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return float(asked)
    if asked:
        from email.utils import mktime_tz, parsedate_tz

        if date := parsedate_tz(asked):
            return max(mktime_tz(date) - time.time(), 0)
    # This header comes with every reply, and asks for a wait only in a refusal.
    reset = _SECONDS_TO_RESET.search(reply.headers.get("ratelimit", ""))
    return float(reset[1]) if reset and reply.status == 429 else None
