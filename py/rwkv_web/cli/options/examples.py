"""What `tune` and `eval` share: a model, a file of examples, and a bar."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rwkv_web.backends import BACKENDS
from rwkv_web.backends.base import Progress
from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.console.text import in_flags, printable
from rwkv_web.cli.options.model import add_cache_option, add_model_options
from rwkv_web.engine import Engine, load
from rwkv_web.errors import OptionError
from rwkv_web.sources import open_headers
from rwkv_web.text.templates import TEMPLATES, THINKING

if TYPE_CHECKING:
    from tqdm import tqdm


def add_model_and_data(parser: argparse.ArgumentParser, length: str) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a file, folder, URL or catalogue name (default: the starter)",
    )
    data = add("data", metavar="DATA", help="JSONL, a JSON array, or plain text")
    data.required = False  # with nargs="?", no option could stand between the two

    add = parser.add_argument_group("the examples").add_argument
    add("--max-length", type=int, metavar="N", help=f"tokens to cut each to (default: {length})")
    add("--template", type=str.lower, choices=TEMPLATES, help="for chats (default: the model's)")
    add("--thinking", type=str.lower, choices=THINKING, help="likewise")

    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("--backend", type=str.lower, choices=BACKENDS, default="auto", help="(default: auto)")
    add_model_options(group)
    add("--layout", choices=LAYOUTS, help="the file's layout, where its tensors leave that open")
    add_cache_option(group)


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("max_length", "template", "thinking")}


async def load_model(arguments: argparse.Namespace) -> Engine:
    """A mistyped DATA is found before a large model is read."""
    if arguments.data is None:
        arguments.model, arguments.data = None, arguments.model
        if arguments.data.lower().endswith((".pth", ".safetensors", ".gguf", ".st", ".bin")):
            raise OptionError("DATA is missing. Name the file of examples after the model.")
    for source in await open_headers(arguments.data):
        source.close()
    names = "backend", "lora", "lora_alpha", "state", "tokenizer", "layout"
    with progress_by_stage() as progress:
        return await load(
            arguments.model,
            quant=arguments.quant or "none",
            cache=not arguments.no_cache,
            on_progress=progress,
            **{name: getattr(arguments, name) for name in names},
        )


def progress_bar(unit: str, **options: Any) -> "tqdm[Any]":
    """Drawn in a terminal only."""
    from tqdm import tqdm

    return tqdm(unit=f" {unit}", disable=None, leave=False, dynamic_ncols=True, **options)


@contextmanager
def progress_by_stage() -> Iterator[Progress]:
    with progress_bar("", bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:

        def show(stage: str, done: int, total: int) -> None:
            if bar.disable:
                return
            if (bar.desc, bar.total) != (stage, total):
                bar.desc = stage
                bar.reset(total)
            bar.update(done - bar.n)

        yield show


def warn(messages: list[str], arguments: argparse.Namespace) -> None:
    for message in messages:
        print(f"Warning: {printable(in_flags(message, arguments))}", file=sys.stderr)
