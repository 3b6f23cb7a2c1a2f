"""Who may use the API. Any page in the user's browser can send requests to a local port."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from rwkv_web.routes import HttpError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    key: str | None = None
    hosts: frozenset[str] = frozenset()  # names for this server, in lower case and without a port
    origins: frozenset[str] = frozenset()

    def check_source(self, headers: Mapping[str, str], own_address: str) -> None:
        """A site that points its own name at this address is given away by Host."""
        given, origin = headers.get("host", "").lower(), headers.get("origin")
        try:
            host = urlsplit(f"//{given}").hostname or ""
        except ValueError:
            host = ""
        if not (is_loopback(host) or host == own_address or host in self.hosts):
            message = f"This server does not answer to {given!r:.100}. --allow-host adds a name."
            raise HttpError(403, "host_not_allowed", message)
        if origin is not None and origin.lower() not in {f"http://{given}", *self.origins}:
            message = (
                f"Pages from {origin!r:.100} may not use this server. --allow-origin adds one."
            )
            raise HttpError(403, "origin_not_allowed", message)

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self.key is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode(), self.key.encode()
        ):
            message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
            raise HttpError(401, "invalid_api_key", message, {"www-authenticate": "Bearer"})
