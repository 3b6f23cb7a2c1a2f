"""The address of a file on a server, and the errors that name it."""

import math
from dataclasses import dataclass
from typing import cast, get_args
from urllib.parse import quote, unquote, urljoin, urlsplit

from rwkv_web.errors import Detail, FileError, Reason
from rwkv_web.sources.catalogue import CatalogueEntry
from rwkv_web.sources.source import UNNAMED


def is_url(what: object) -> bool:
    """Whether this is an HTTP or HTTPS URL."""
    return isinstance(what, str) and what.lower().startswith(("http://", "https://"))


def public_url(url: str) -> str:
    """The URL without its password and its query, which may be secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True)
class Address:
    """A file's URL, with its catalogue entry if it was asked for by name.

    In a browser the URL may also be a `blob:` or a `data:` one.
    """

    url: str
    entry: CatalogueEntry | None = None

    def __post_init__(self) -> None:
        try:
            urlsplit(self.url)
        except ValueError:
            raise FileError(f"{self.url!r:.200} is not a valid address.") from None

    @property
    def name(self) -> str:
        """The file's name."""
        if not is_url(self.url):
            return UNNAMED
        return unquote(urlsplit(self.url).path.rpartition("/")[2]) or UNNAMED

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def beside(self, name: str) -> "Address | None":
        """The address of another file in the same folder, if there can be one."""
        if self.name == UNNAMED or name in ("", ".", "..") or "/" in name:
            return None
        return Address(urljoin(self.url, quote(name, safe="", errors="replace")))

    def __str__(self) -> str:
        if is_url(self.url):
            return public_url(self.url)
        return f"the {urlsplit(self.url).scheme}: URL"


# The message for each way in which a download fails, natively or in a browser.
_MESSAGES = {
    "network": "Cannot fetch {url}: {cause}. Check the connection and try again. {other_hub}",
    "not-found": "Cannot fetch {url}: the server answered 404. Check the address.",
    "gated": (
        "Cannot fetch {url}: the server refused it (401 or 403). It may need a sign-in: "
        "download it yourself."
    ),
    "rate-limited": (
        "Cannot fetch {url}: the server answered 429. Try again in {minutes:,} min. {other_hub}"
    ),
    "server": "Cannot fetch {url}: the server answered {status}. Try again later. {other_hub}",
    "web-page": (
        "The server sent an HTML page in place of {url}, perhaps a sign-in page. Check the "
        "address and the network."
    ),
    "wrong-size": "The server sent {url} at another size than it should have. Try again later.",
    "wrong-hash": (
        "{name} does not have the SHA-256 that was published for it, so it is not used. Try again."
    ),
    "wrong-range": (
        "The server of {url} sent other bytes than were asked for. Download the file and open "
        "the copy."
    ),
    "changed": "{url} changed on the server while it was read. Try again.",
    "storage-full": "Cannot keep {name}: {cause}. Free some space.",
    "storage-refused": "Cannot keep {name}: {cause}.",
}


def download_error(address: Address, failure: str, cause: str = "", **details: Detail) -> FileError:
    """The error for one of the failures in `_MESSAGES`. `cause` is the platform's own words."""
    message = _MESSAGES[failure].format(
        url=address,
        name=address.name,
        cause=cause,
        status=details.get("status"),
        minutes=math.ceil(float(details.get("seconds", 0)) / 60),
        other_hub=address.entry.other_hub_advice if address.entry else "",
    )
    reason = cast(Reason, failure) if failure in get_args(Reason) else None
    details = {"file": address.name, "host": address.host, **details}
    return FileError(message.strip(), reason=reason, **details)


def means_absent(error: FileError) -> bool:
    """Whether the server answered, and has no such file to give.

    Some servers say so with 400 or 403, and some with the page that they send for any unknown path.
    """
    if error.reason == "server":
        return error.details["status"] in (400, 405)
    return error.reason in ("not-found", "gated", "web-page")


def is_storage_failure(error: FileError) -> bool:
    return error.reason in ("storage-full", "storage-refused")
