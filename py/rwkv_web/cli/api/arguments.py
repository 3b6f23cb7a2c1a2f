"""The options of `serve --api`, checked before anything is loaded or listens."""

import argparse
import math
import os
import re
from urllib.parse import urlsplit

from rwkv_web.backends import BACKENDS
from rwkv_web.cli.api.access import Access, is_loopback
from rwkv_web.cli.console.text import format_bytes
from rwkv_web.cli.static_site.listener import DEFAULT_HOST
from rwkv_web.errors import Option, OptionError

KEY_VARIABLE = "RWKV_WEB_API_KEY"
DEFAULT_MAX_REQUESTS = 128
DEFAULT_MAX_MEMORY = 8 * 10**9

_HIGHEST_LIMIT = 4096
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_ONLY_WITH_API = (
    "backend",
    "host",
    "api_key",
    "allow_host",
    "allow_origin",
    "max_requests",
    "max_memory",
)
_BYTES_PER_UNIT = {"mb": 10**6, "gb": 10**9, "mib": 2**20, "gib": 2**30, "m": 10**6, "g": 10**9}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the API")
    group.add_argument(
        "--api",
        action="store_true",
        help="also run the models here, and answer OpenAI's routes under /v1/. --system and the "
        "flags for replies then set the defaults of its requests too",
    )
    group.add_argument(
        "--backend",
        type=str.lower,
        choices=BACKENDS,
        help="auto, the default, takes a hardware GPU, which needs the gpu extra, or else the CPU",
    )
    group.add_argument(
        "--host",
        type=_host,
        metavar="ADDRESS",
        help=f"where to listen; any but loopback needs a key (default: {DEFAULT_HOST})",
    )
    group.add_argument(
        "--api-key",
        metavar="KEY",
        help=f"what clients must send; the page is then not served (default: ${KEY_VARIABLE})",
    )
    group.add_argument(
        "--allow-host",
        action="append",
        type=_host,
        metavar="NAME",
        help="another name by which clients reach this server; may be repeated",
    )
    group.add_argument(
        "--allow-origin",
        action="append",
        type=_origin,
        metavar="ORIGIN",
        help="a site whose pages may call the API, as in http://localhost:5173; may be repeated",
    )
    group.add_argument(
        "--max-requests",
        type=_request_limit,
        metavar="N",
        help=f"running or waiting; more are answered 429 (default: {DEFAULT_MAX_REQUESTS})",
    )
    group.add_argument(
        "--max-memory",
        type=_size,
        metavar="SIZE",
        help="for the loaded models together; past it, the least recently used is unloaded "
        f"(default: {format_bytes(DEFAULT_MAX_MEMORY)}, or the largest model's size)",
    )


def refuse_without_api(arguments: argparse.Namespace) -> None:
    """Refuse the flags that a server of the page alone would ignore."""
    for name in _ONLY_WITH_API:
        if getattr(arguments, name) is not None:
            raise OptionError(Option(name), " needs --api.", option=name)


def read_access(arguments: argparse.Namespace) -> Access:
    """Who may connect. A server that other computers can reach must have a key."""
    key = arguments.api_key
    if key is None:
        key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise OptionError("The API key must be ASCII, with no spaces, and not empty.")
    host = arguments.host or DEFAULT_HOST
    if key is None and not is_loopback(host):
        raise OptionError(
            f"Other computers could reach {host}. Give --api-key, or set {KEY_VARIABLE}."
        )
    hosts = frozenset([host, *(arguments.allow_host or [])])
    return Access(key, hosts, frozenset(arguments.allow_origin or []))


def _host(text: str) -> str:
    """A host name, an IPv4 address or an IPv6 address, in lower case."""
    host = text.strip().lower().strip("[]")
    if not re.fullmatch(r"[a-z0-9_.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", host):
        raise argparse.ArgumentTypeError(f"give a name or an address, with no port, not {text!r}")
    return host


def _origin(text: str) -> str:
    """An origin as a browser writes it: in lower case, and without a default port."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise argparse.ArgumentTypeError(f"an origin is like https://example.org, not {text!r}")
    return origin.removesuffix(_DEFAULT_PORTS.get(urlsplit(origin).scheme, ""))


def _request_limit(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _HIGHEST_LIMIT:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_HIGHEST_LIMIT}, not {text!r}")
    return int(text)


def _size(text: str) -> int:
    """A number of bytes, from a size such as 1.5GB."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", text.strip().lower())
    if match is None or match[2] not in _BYTES_PER_UNIT or not float(match[1]):
        raise argparse.ArgumentTypeError(f"give a size such as 500MB or 4GB, not {text!r}")
    return math.ceil(float(match[1]) * _BYTES_PER_UNIT[match[2]])
