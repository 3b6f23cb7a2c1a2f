"""Types for argparse, which check and convert the value of one argument."""

import argparse
from pathlib import Path

from rwkv_web.cli.console.streams import has_undecoded_bytes


def path(argument: str) -> Path:
    """A local path. A shell leaves the `~/` in `--option=~/file` alone, so it is expanded here."""
    if not argument:
        raise argparse.ArgumentTypeError("the path is empty")
    if argument.lower().startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError("this needs a local path, so download the file first")
    if argument.startswith("~/"):
        return Path(argument).expanduser()
    return Path(argument)


def valid_text(argument: str) -> str:
    """Text for a model or a page. Unlike a file's name, it may not hold arbitrary bytes."""
    if has_undecoded_bytes(argument):
        raise argparse.ArgumentTypeError("it is not UTF-8 text")
    return argument
