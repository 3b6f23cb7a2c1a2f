"""Text for a terminal: safe to print, and worded for the command line."""

import argparse
import sys
from collections.abc import Iterable

from rwkv_web.errors import Message, Option

# Python's options whose flags have another name.
_FLAG_NAMES = {"alpha": "lora_alpha", "dtype": "type"}
# Options that some commands lack. Advice to use one then points to `chat`, which has them all.
_CHAT_OPTIONS = ("lora", "lora_alpha", "state", "tokenizer")


def in_flags(message: str, arguments: argparse.Namespace) -> str:
    """A message with this command's flags in place of the Python options that it names."""

    def spell(option: Option) -> str:
        name = _FLAG_NAMES.get(option.name, option.name)
        flag = "--" + name.replace("_", "-")
        if name in arguments:
            return flag
        if name in _CHAT_OPTIONS:
            return f"{flag} to `rwkv-web chat`"
        if name == "layout":
            return f"{flag} (in `rwkv-web convert`, whose output then states it)"
        return str(option)

    return Message(message).spell_options(spell)


def print_warnings(messages: Iterable[str], arguments: argparse.Namespace) -> None:
    """Print each warning on a line of standard error."""
    line_start = "\r" if sys.stderr.isatty() else ""  # over any line of progress
    for message in messages:
        print(f"{line_start}Warning: {printable(in_flags(message, arguments))}", file=sys.stderr)


def format_bytes(count: int) -> str:
    """A size in decimal units, such as "1.5 GB"."""
    for unit, size in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def printable(text: str) -> str:
    """Text from a file, with each control character escaped so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else escaped(char) for char in text)


def escaped(char: str) -> str:
    r"""A character as in a Python string, such as \x1b."""
    return char.encode("unicode_escape").decode()
