"""The options of replies, as flags and as the chat's /set takes them."""

import argparse
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from rwkv_web.errors import OptionError
from rwkv_web.serving.requests import CHAT_DEFAULTS, PARAMETERS

# Every option that has a default can be set, and so can the seed.
SETTINGS = {name: PARAMETERS[name] for name in [*CHAT_DEFAULTS, "seed"]}


def read_setting(name: str, text: str) -> object:
    """A setting's value, checked as a request checks it, but before any model is loaded."""
    if name not in SETTINGS:
        raise OptionError(f"There is no setting {name!r:.40}. Use one of {', '.join(SETTINGS)}.")
    parameter = SETTINGS[name]
    value: object = text
    with suppress(ValueError):  # the check then refuses the text, and says what it expects
        value = parameter.kind(text)
    value = parameter.check(value)
    if name == "max_tokens" and value == 0:
        raise OptionError("max_tokens must be at least 1, or no reply is written.", option=name)
    return value


def add_settings(group: argparse._ActionsContainer, names: Iterable[str]) -> None:
    """Add a flag for each of these settings."""
    for name in names:
        group.add_argument(
            "--" + name.replace("_", "-"),
            type=partial(_read_flag, name),
            metavar=_metavar(name),
            help=SETTINGS[name].help,
        )


def given_settings(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of these settings that the command line gives."""
    values = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _metavar(name: str) -> str:
    parameter = SETTINGS[name]
    if parameter.choices:
        return "{" + ",".join(parameter.choices) + "}"
    return "N" if parameter.kind is int else "X"


def _read_flag(name: str, text: str) -> object:
    try:
        return read_setting(name, text)
    except OptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
