"""The arguments that `tune` and `eval` share, a model and its data, and their output."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rwkv_web.backends import BACKENDS
from rwkv_web.backends.base import Progress
from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.console.text import in_flags, printable
from rwkv_web.cli.options.loading import load_with_flags
from rwkv_web.cli.options.model import add_cache_option, add_model_options
from rwkv_web.cli.options.values import valid_text
from rwkv_web.engine import Engine
from rwkv_web.errors import OptionError
from rwkv_web.sources import DownloadOptions, Source
from rwkv_web.text.templates import TEMPLATES, THINKING

if TYPE_CHECKING:
    from tqdm import tqdm

_MODEL_ENDINGS = (".pth", ".safetensors", ".gguf", ".st")


def add_model_and_data(parser: argparse.ArgumentParser, default_length: str) -> None:
    """Add `[MODEL] DATA` and the options of both. Call `settle_positionals` after parsing."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a file, folder, URL or catalogue name (default: the starter)",
    )
    data = parser.add_argument(
        "data", metavar="DATA", help="JSONL, JSON, plain text, a folder of .txt files, or binidx"
    )
    data.required = False  # with nargs="?", no option could stand between the two

    examples = parser.add_argument_group("the examples")
    examples.add_argument(
        "--max-length",
        type=int,
        metavar="N",
        help=f"the most tokens in one (default: {default_length})",
    )
    examples.add_argument(
        "--template", type=str.lower, choices=TEMPLATES, help="for chats (default: the model's)"
    )
    examples.add_argument(
        "--thinking", type=str.lower, choices=THINKING, help="for chats (default: the model's)"
    )
    examples.add_argument(
        "--system", type=valid_text, metavar="TEXT", help="for each chat that has no system prompt"
    )
    examples.add_argument(
        "--choices",
        action="store_true",
        default=None,
        help="of the page's export of chats, take the pairs of replies that were chosen between",
    )

    model = parser.add_argument_group("the model")
    model.add_argument(
        "--backend", type=str.lower, choices=BACKENDS, default="auto", help="(default: auto)"
    )
    add_model_options(model)
    model.add_argument(
        "--layout", choices=LAYOUTS, help="the file's layout, where its tensors leave that open"
    )
    add_cache_option(model)


def settle_positionals(arguments: argparse.Namespace) -> None:
    """Take a lone positional argument as DATA, where argparse has taken it as MODEL."""
    if arguments.data is not None:
        return
    arguments.data = arguments.model
    arguments.model = None
    if arguments.data.lower().endswith(_MODEL_ENDINGS):
        raise OptionError("DATA is missing. Name the file of examples after the model.")


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that say how examples are read, as the engine takes them."""
    names = ("max_length", "template", "thinking", "system", "choices")
    return {name: getattr(arguments, name) for name in names}


async def find_data_files(data: str, arguments: argparse.Namespace) -> list[Source]:
    """The files that `data` names, closed. This finds a typo before a large model is read."""
    from rwkv_web.tuning.datasets.inputs import open_files_of, select_data_files

    sources = await open_files_of(data, DownloadOptions(not arguments.no_cache))
    for source in sources:
        source.close()
    data_files, _ = select_data_files(sources)
    return data_files


async def load_model(arguments: argparse.Namespace) -> Engine:
    with stage_progress_bar() as progress:
        return await load_with_flags(arguments.model, arguments, progress)


def progress_bar(unit: str, **options: Any) -> "tqdm[Any]":
    """A bar that is drawn only in a terminal."""
    from tqdm import tqdm

    return tqdm(unit=f" {unit}", disable=None, leave=False, dynamic_ncols=True, **options)


@contextmanager
def stage_progress_bar() -> Iterator[Progress]:
    """An `on_progress` callback that draws a bar, which starts again for each stage."""
    with progress_bar("", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:

        def show(stage: str, done: int, total: int) -> None:
            if bar.disable:
                return
            if (bar.desc, bar.total) != (stage, total):
                bar.desc = stage
                bar.reset(total)
            bar.update(done - bar.n)

        yield show


def print_warnings(warnings: list[str], arguments: argparse.Namespace) -> None:
    for warning in warnings:
        print(f"Warning: {printable(in_flags(warning, arguments))}", file=sys.stderr)
