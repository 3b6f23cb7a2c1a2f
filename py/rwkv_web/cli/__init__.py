"""The `rwkv-web` command. It runs on the host only.

A command is a module here, named in `COMMANDS`. The first line of its docstring is its summary, and
the rest follows in its `--help`. It has `add_arguments(parser)` and `run(arguments)`, which may be
async and may return an exit code.
"""

import argparse
import asyncio
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata

from rwkv_web.cli.console.exit_codes import FAILED, INTERRUPTED, MISUSED
from rwkv_web.cli.console.text import in_flags, printable
from rwkv_web.errors import OptionError, RwkvError
from rwkv_web.notices import LoadWarning

COMMANDS = [
    "serve",
    "build",
    "info",
    "convert",
    "bench",
    "chat",
    "tune",
    "eval",
    "downloads",
]


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may not fit the output's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(action="always", category=LoadWarning):
            warnings.showwarning = _show_warning
            outcome = arguments.run(arguments)
            code = asyncio.run(outcome) if asyncio.iscoroutine(outcome) else outcome
        sys.stdout.flush()
        return int(code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has seen enough. Python must not flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (RwkvError, OSError) as error:
        lines = in_flags(_message(error), arguments).split("\n")
        message = "\n".join(map(printable, lines))  # It may quote a file.
        print(f"rwkv-web {arguments.command}: {message}", file=sys.stderr)
        return MISUSED if isinstance(error, OptionError) else FAILED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    start = "\r" if sys.stderr.isatty() else ""  # over a line of progress
    print(f"{start}Warning: {printable(str(message))}", file=sys.stderr)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rwkv-web",
        description="RWKV language models in a browser tab, private and offline.",
        epilog="Start with `rwkv-web serve`. Each command has a --help of its own.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.commands.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # A new option would otherwise break someone's abbreviation.
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _version() -> str:
    try:
        return metadata.version("rwkv-web")
    except metadata.PackageNotFoundError:
        return "(not installed)"
