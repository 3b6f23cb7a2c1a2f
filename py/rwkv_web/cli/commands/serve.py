"""Open the chat page on this computer and, with --api, answer OpenAI's routes.

A model is served from where it lies, and the page keeps a copy in the browser to work offline.
The browser keeps chats and models for each port separately: use the same port to find them again.

examples:
  rwkv-web serve
  rwkv-web serve --model rwkv7-g1d-0.4b.pth --quant int8
  rwkv-web serve --api --model base.pth --state pirate.pth --state poet=rwkv-3.pth
  rwkv-web serve --api --model small.gguf --model large.gguf --lora poet=poet.safetensors
"""

import argparse
import asyncio
import sys
import threading
import warnings
import webbrowser
from contextlib import suppress
from functools import partial

from rwkv_web.cli.api import arguments as api_arguments
from rwkv_web.cli.api import model_flags
from rwkv_web.cli.api.model_plans import plan_models, read_tunes
from rwkv_web.cli.api.server import serve
from rwkv_web.cli.console.signals import ending_as_on_ctrl_c
from rwkv_web.cli.static_site import contents
from rwkv_web.cli.static_site.listener import DEFAULT_HOST, listen, url_of
from rwkv_web.cli.static_site.server import StaticServer
from rwkv_web.errors import OptionError
from rwkv_web.notices import LoadWarning

DEFAULT_PORT = 7958  # RWKV on a keypad. On a common port, the offline page would hide other sites.
_MAX_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # the page's flags for a model are replaced
    parser.add_argument(
        "--port",
        type=_port,
        default=DEFAULT_PORT,
        metavar="N",
        help="0 takes any free port (default: %(default)s)",
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    contents.add_arguments(parser)
    model_flags.add_arguments(parser)
    api_arguments.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.api:
        _run_with_api(arguments)
    else:
        api_arguments.refuse_without_api(arguments)
        _serve_page(arguments)


def _serve_page(arguments: argparse.Namespace) -> None:
    """Serve the static site until Ctrl-C."""
    models = asyncio.run(model_flags.read_models(arguments))
    model_flags.refuse_several(models)
    state = next((file for _, file in models[0].states), None)
    model_flags.set_page_model(arguments, models[0], state)
    site = asyncio.run(contents.gather(arguments))
    listener = listen(DEFAULT_HOST, arguments.port)
    url = url_of(listener)

    def announce() -> None:
        print(f"The chat is at {url} (Ctrl-C to stop)", flush=True)
        if sys.stdout.isatty() and not arguments.no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with listener, ending_as_on_ctrl_c(), suppress(KeyboardInterrupt):
        StaticServer(site.get, announce).run([listener])


def _run_with_api(arguments: argparse.Namespace) -> None:
    """Serve the API and the page. No browser opens: the page would load the model again."""
    if arguments.assistant:
        raise OptionError(
            "--assistant is for the page alone. With --api, name its model and state."
        )
    access = api_arguments.read_access(arguments)
    models = asyncio.run(model_flags.read_models(arguments))
    tunes = read_tunes(models)
    host = arguments.host or DEFAULT_HOST
    listener = listen(host, arguments.port)  # first, so that a port in use costs no load
    url = url_of(listener, host)
    places = f"The chat is at {url} and the API" if access.key is None else "The API is"
    ready = partial(print, f"{places} at {url}v1 (Ctrl-C to stop)", flush=True)
    with listener, ending_as_on_ctrl_c(), suppress(KeyboardInterrupt):
        plans = asyncio.run(plan_models(models, tunes, arguments.quant or "none"))
        site: contents.Contents = {}
        if access.key is None:
            model_flags.set_page_model(arguments, models[0], plans[0].first_state)
            # Loading the model will give the same warnings.
            with warnings.catch_warnings(action="ignore", category=LoadWarning):
                site = asyncio.run(contents.gather(arguments))
        asyncio.run(serve(arguments, plans, access, site.get, listener, ready))


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_PORT:
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to {_MAX_PORT}, not {text!r}")
    return int(text)
