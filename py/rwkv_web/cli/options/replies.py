"""The options of replies, as flags and as the chat's /set takes them."""

import argparse
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rwkv_web.errors import OptionError
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests import CHAT_DEFAULTS, read_request
from rwkv_web.text.templates import TEMPLATES, THINKING


@dataclass(frozen=True)
class Setting:
    kind: Callable[[str], object]
    metavar: str
    meaning: str


SETTINGS = {
    "template": Setting(str.lower, "{" + ",".join(TEMPLATES) + "}", "how turns are written"),
    "thinking": Setting(str.lower, "{" + ",".join(THINKING) + "}", "for G1 models"),
    "max_tokens": Setting(int, "N", "the longest reply"),
    "temperature": Setting(float, "X", "0 always takes the likeliest token"),
    "top_p": Setting(float, "X", "draw from the likeliest tokens that add up to this"),
    "top_k": Setting(int, "N", "draw from this many tokens; 0 is off"),
    "min_p": Setting(float, "X", "drop tokens below this share of the likeliest one"),
    "presence_penalty": Setting(float, "X", "taken from each token that the reply has used"),
    "frequency_penalty": Setting(float, "X", "taken for each time that the reply has used it"),
    "repetition_penalty": Setting(float, "X", "scales the logit of a used token; 1 is off"),
    "penalty_decay": Setting(float, "X", "how much of a token's count is left after each step"),
    "seed": Setting(int, "N", "makes the chat repeatable"),
}


def read_setting(name: str, text: str) -> object:
    """Checked as a request checks it, so that a wrong value fails before a model is loaded."""
    if name not in SETTINGS:
        raise OptionError(f"There is no setting {name!r:.40}. Use one of {', '.join(SETTINGS)}.")
    value: object = text
    with suppress(ValueError):
        value = SETTINGS[name].kind(text)
    options = OptionReader({name: value})
    options.choice("template", "chat", TEMPLATES)
    options.choice("thinking", "off", THINKING)
    if read_request(options, CHAT_DEFAULTS, 1).max_tokens == 0:
        raise OptionError("max_tokens must be at least 1, or no reply is written.")
    return value


def add_settings(group: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        group.add_argument(
            "--" + name.replace("_", "-"),
            type=partial(_read_flag, name),
            metavar=SETTINGS[name].metavar,
            help=SETTINGS[name].meaning,
        )


def given_settings(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _read_flag(name: str, text: str) -> object:
    try:
        return read_setting(name, text)
    except OptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
