"""The `rwkv-web` command. It runs natively only, and is left out of the wheel for Pyodide.

A subcommand is a module in `commands`, named in `COMMANDS`. The first line of its docstring is its
summary, and the rest follows in its `--help`. It has `add_arguments(parser)` and `run(arguments)`,
which may be async and may return an exit code.
"""

import argparse
import asyncio
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata

from rwkv_web.cli.console.exit_codes import FAILED, INTERRUPTED, exit_code_for
from rwkv_web.cli.console.streams import set_up_output
from rwkv_web.cli.console.text import in_flags, print_warnings, printable
from rwkv_web.errors import RwkvError
from rwkv_web.notices import LoadWarning

COMMANDS = ["serve", "build", "info", "convert", "bench", "chat", "tune", "eval", "downloads"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and give its exit code."""
    set_up_output()
    argv = sys.argv[1:] if argv is None else argv
    # Importing only the command that is asked for spares the others a web server's start-up time.
    commands = [argv[0]] if argv and argv[0] in COMMANDS else COMMANDS
    arguments = _build_parser(commands).parse_args(argv)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except RwkvError as error:
        _print_error(error.message, arguments)
        return exit_code_for(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _print_error(message, arguments)
        return FAILED


def _run(arguments: argparse.Namespace) -> int:
    """Run the chosen command, and print its warnings as plain lines."""

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        # `str` would forget which words of our own warning are options.
        text = message.args[0] if isinstance(message, LoadWarning) else str(message)
        print_warnings([text], arguments)

    with warnings.catch_warnings(action="always", category=LoadWarning):
        warnings.showwarning = show_warning
        code = arguments.run(arguments)
        if asyncio.iscoroutine(code):
            code = asyncio.run(code)
    sys.stdout.flush()
    return int(code or 0)


def _print_error(message: str, arguments: argparse.Namespace) -> None:
    lines = in_flags(message, arguments).split("\n")
    text = "\n".join(printable(line) for line in lines)  # It may quote a file.
    print(f"rwkv-web {arguments.command}: {text}", file=sys.stderr)


def _build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rwkv-web",
        description="RWKV language models in a browser tab, private and offline.",
        epilog="Start with `rwkv-web serve`. Each command has a --help of its own.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in commands:
        module = import_module(f"{__name__}.commands.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # A new option would otherwise break someone's abbreviation.
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _version() -> str:
    try:
        return metadata.version("rwkv-web")
    except metadata.PackageNotFoundError:
        return "(not installed)"
