"""The options of `serve --api`, checked before anything is loaded or listens."""

import argparse
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from rwkv_web.backends import BACKENDS
from rwkv_web.cli.api.access import Access, is_loopback
from rwkv_web.cli.options.model import path
from rwkv_web.cli.static_site.listener import DEFAULT_HOST
from rwkv_web.errors import OptionError

KEY_VARIABLE = "RWKV_WEB_API_KEY"
MAX_REQUESTS = 128

_ONLY_WITH_API = ("backend", "host", "api_key", "allow_host", "allow_origin", "max_requests")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the API")
    group.add_argument(
        "--api",
        action="store_true",
        help="also load the model here, and answer OpenAI's routes under /v1/",
    )
    group.add_argument(
        "--state",  # in place of the page's, which it gives too
        action=_AddState,
        metavar="[NAME=]FILE",
        help="a tuned state for the page to open with. With --api it is also a model, named after "
        "its file by default; repeat it for several",
    )
    parser.set_defaults(states=[])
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
        type=_count,
        metavar="N",
        help=f"running or waiting; more are answered 429 (default: {MAX_REQUESTS})",
    )


def refuse_without_api(arguments: argparse.Namespace) -> None:
    for name in _ONLY_WITH_API:
        if getattr(arguments, name) is not None:
            raise OptionError(f"`{name}` needs --api.")
    if len(arguments.states) > 1:
        raise OptionError("The page opens with one --state. Several need --api.")


def read_access(arguments: argparse.Namespace) -> Access:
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


def read_states(arguments: argparse.Namespace) -> dict[str, Path]:
    states: dict[str, Path] = {}
    for name, file in arguments.states:
        if name in states:
            raise OptionError(f"Two states are called {name}. Name one, as in --state NAME=FILE.")
        states[name] = file
    return states


class _AddState(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        text = str(values)
        named = None if os.path.lexists(text) else re.fullmatch(r"([\w.:-]+)=(.+)", text)
        try:
            file = path(named[2] if named else text)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        namespace.states = [*namespace.states, (named[1] if named else file.stem, file)]
        namespace.state = namespace.states[0][1]


def _host(text: str) -> str:
    host = text.strip().lower().strip("[]")
    if not re.fullmatch(r"[a-z0-9_.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", host):
        raise argparse.ArgumentTypeError(f"give a name or an address, with no port, not {text!r}")
    return host


def _origin(text: str) -> str:
    """As a browser writes it."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise argparse.ArgumentTypeError(f"an origin is like https://example.org, not {text!r}")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(urlsplit(origin).scheme, ""))


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"give a number from 1 to 4096, not {text!r}")
    return int(text)
