"""Text for a terminal."""

import argparse

from rwkv_web.errors import rename_options

_RENAMED = {"alpha": "lora_alpha", "dtype": "type"}
_OF_CHAT = ("lora", "lora_alpha", "state", "tokenizer", "layout")


def in_flags(message: str, arguments: argparse.Namespace) -> str:
    """The engine's message, with this command's flags in place of the options that it names."""

    def flag(option: str) -> str | None:
        name = _RENAMED.get(option, option)
        spelled = "--" + name.replace("_", "-")
        if name in arguments:
            return spelled
        return f"{spelled} to `rwkv-web chat`" if name in _OF_CHAT else None

    return rename_options(message, flag)


def format_bytes(count: int) -> str:
    for unit, size in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def printable(text: str) -> str:
    """Text from a file, with whatever would steer a terminal spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
