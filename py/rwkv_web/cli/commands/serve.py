"""Open the chat page on this computer and, with --api, answer OpenAI's routes.

A model is served from where it lies, and the page keeps a copy in the browser to work offline.
The browser keeps chats and models for each port separately: use the same port to find them again.

examples:
  rwkv-web serve
  rwkv-web serve --model rwkv7-g1d-0.4b.pth --quant int8
  rwkv-web serve --api --model base.pth --state pirate.pth --state poet=rwkv-3.pth
"""

import argparse
import asyncio
import errno
import socket
import sys
import threading
import warnings
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec

from rwkv_web.cli.api import arguments as api_arguments
from rwkv_web.cli.console.signals import ending_as_on_ctrl_c
from rwkv_web.cli.static_site import contents
from rwkv_web.cli.static_site.server import FileServer
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.notices import LoadWarning

DEFAULT_PORT = 7958  # RWKV on a keypad. On a common port, the offline page would hide other sites.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # --state is given twice
    parser.add_argument(
        "--port",
        type=_port,
        default=DEFAULT_PORT,
        metavar="N",
        help="0 takes any free port (default: %(default)s)",
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    contents.add_arguments(parser)
    api_arguments.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.api:
        return _run_with_api(arguments)
    api_arguments.refuse_without_api(arguments)
    site = asyncio.run(contents.gather(arguments))
    with _explaining(arguments.port):
        server = FileServer(site.get, arguments.port)
    with server, suppress(KeyboardInterrupt):
        print(f"The chat is at {server.url} (Ctrl-C to stop)", flush=True)
        if sys.stdout.isatty() and not arguments.no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return None


def _run_with_api(arguments: argparse.Namespace) -> None:
    """Opens no browser, where the page would load the model a second time."""
    if arguments.assistant:
        raise OptionError(
            "--assistant is for the page alone. With --api, name its model and state."
        )
    access, states = api_arguments.read_access(arguments), api_arguments.read_states(arguments)
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise RwkvError('--api needs the extra `api`. In a clone, run: pip install ".[api]"')
    from rwkv_web.cli.api.running import serve

    host = arguments.host or api_arguments.DEFAULT_HOST
    with _explaining(arguments.port, host):  # first, so that a port in use costs no load
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, arguments.port), family=family)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    places = f"The chat is at {url} and the API" if access.key is None else "The API is"
    ready = partial(print, f"{places} at {url}v1 (Ctrl-C to stop)", flush=True)
    with listener, ending_as_on_ctrl_c(), suppress(KeyboardInterrupt):
        with warnings.catch_warnings(action="ignore", category=LoadWarning):  # loading tells them
            site = asyncio.run(contents.gather(arguments)) if access.key is None else {}
        asyncio.run(serve(arguments, states, access, site.get, listener, ready))


@contextmanager
def _explaining(port: int, host: str = api_arguments.DEFAULT_HOST) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL:
            raise RwkvError(f"{host} is not an address of this computer. Check --host.") from None
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"failed: {error.strerror}"
        raise RwkvError(f"Port {port} {cause}. Choose another with --port.") from None


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)
