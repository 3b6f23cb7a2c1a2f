"""The flags that say how a model is opened and loaded."""

import argparse
import math
from pathlib import Path
from typing import Any

from rwkv_web.backends import BACKENDS
from rwkv_web.checkpoint.dialects import LAYOUTS
from rwkv_web.cli.options.values import path
from rwkv_web.models.quantisation import NAMES as QUANTS


def add_model_options(group: argparse._ActionsContainer) -> None:
    """Add the flags for `lora`, `lora_alpha`, `state`, `tokenizer` and `quant` of `load`."""
    group.add_argument(
        "--lora",
        action="append",
        type=_adapter,
        metavar="FILE",
        help="a LoRA adapter or a peft folder; repeat it to apply several in order",
    )
    group.add_argument(
        "--lora-alpha",
        action=SetAlpha,
        type=float,
        metavar="A",
        help=SetAlpha.HELP,
    )
    group.add_argument("--state", type=path, metavar="FILE", help="a tuned-state file")
    group.add_argument(
        "--tokenizer",
        type=tokenizer_name_or_path,
        metavar="NAME|FILE",
        help="world, bytes or a vocabulary file (default: chosen from the model)",
    )
    add_quant_option(group)


def add_quant_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--quant", type=str.lower, choices=QUANTS, help="quantise while loading (default: none)"
    )


def add_backend_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--backend",
        type=str.lower,
        choices=BACKENDS,
        default="auto",
        help="auto, the default, takes a hardware GPU, which needs the gpu extra, or else the CPU",
    )


def add_layout_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--layout",
        type=str.lower,
        choices=LAYOUTS,
        help="the layout of a model or a state whose tensors leave that open",
    )


def add_cache_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--no-cache", action="store_true", help="read a remote model without keeping a copy"
    )


def _adapter(argument: str) -> dict[str, object]:
    """An entry of the option `lora`."""
    return {"source": path(argument)}


def tokenizer_name_or_path(argument: str) -> str | Path:
    """The name of a built-in tokenizer, or else the path of a vocabulary."""
    if argument.lower() in ("world", "bytes"):
        return argument.lower()
    return path(argument)


class SetAlpha(argparse.Action):
    """`--lora-alpha`, which belongs to the last `--lora` so far or, before any, to the model."""

    HELP = (
        "the trainer's lora_alpha for the --lora before it or, before any, for pairs that the "
        "model's own file holds unmerged"
    )

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if namespace.lora:
            owner, key = namespace.lora[-1], "alpha"
        else:
            owner, key = vars(namespace), "lora_alpha"
        if owner.get(key) is not None:
            raise argparse.ArgumentError(self, "give it once, after the --lora that it belongs to")
        if not math.isfinite(values):
            raise argparse.ArgumentError(self, "it must be a finite number")
        owner[key] = values
