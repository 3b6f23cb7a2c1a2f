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
    """The API key, and the hosts and origins that are allowed beside the server's own."""

    key: str | None = None
    hosts: frozenset[str] = frozenset()  # names for this server, in lower case and without a port
    origins: frozenset[str] = frozenset()

    def check_host_and_origin(self, headers: Mapping[str, str], own_address: str) -> None:
        """Refuse a request from another site's page.

        `Origin` names that site. If it has pointed its own name at this address (DNS rebinding),
        `Host` does.
        """
        host_and_port = headers.get("host", "").lower()
        host = _without_port(host_and_port)
        if not (is_loopback(host) or host == own_address or host in self.hosts):
            raise HttpError(
                403,
                "host_not_allowed",
                f"This server does not answer to {host_and_port!r:.100}. --allow-host adds a name.",
            )
        origin = headers.get("origin")
        own_origin = f"http://{host_and_port}"
        if origin is not None and origin.lower() not in {own_origin, *self.origins}:
            raise HttpError(
                403,
                "origin_not_allowed",
                f"Pages from {origin!r:.100} may not use this server. --allow-origin adds one.",
            )

    def check_key(self, headers: Mapping[str, str]) -> None:
        """Refuse a request that lacks the key, if there is one."""
        if self.key is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
            raise HttpError(401, "invalid_api_key", message, {"www-authenticate": "Bearer"})


def _without_port(host_and_port: str) -> str:
    """The host of a `Host` header. Empty if it is malformed."""
    try:
        return urlsplit(f"//{host_and_port}").hostname or ""
    except ValueError:
        return ""
