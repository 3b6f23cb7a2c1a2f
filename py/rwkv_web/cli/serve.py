"""Open the chat page, served on this computer only.

A model is served from where it lies, and the page keeps a copy in the browser to work offline.
The browser keeps chats and models for each port separately: use the same port to find them again.

examples:
  rwkv-web serve
  rwkv-web serve --model rwkv7-g1d-0.4b.pth --quant int8
"""

import argparse
import asyncio
import errno
import sys
import threading
import webbrowser
from contextlib import suppress

from rwkv_web.cli import contents
from rwkv_web.cli.server import FileServer, Finder
from rwkv_web.errors import RwkvError

DEFAULT_PORT = 7958  # RWKV on a keypad. On a common port, the offline page would hide other sites.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=_port,
        default=DEFAULT_PORT,
        metavar="N",
        help="0 takes any free port (default: %(default)s)",
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    contents.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    site = asyncio.run(contents.gather(arguments))
    with _listen(site.get, arguments.port) as server, suppress(KeyboardInterrupt):
        print(f"The chat is at {server.url} (Ctrl-C to stop)", flush=True)
        if sys.stdout.isatty() and not arguments.no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()


def _listen(find: Finder, port: int) -> FileServer:
    try:
        return FileServer(find, port)
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"failed: {error.strerror}"
        raise RwkvError(f"Port {port} {cause}. Choose another with --port.") from None


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)
