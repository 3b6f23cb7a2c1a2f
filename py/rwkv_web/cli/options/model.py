"""Options and wording that several commands share."""

import argparse
import math
from pathlib import Path
from typing import Any

from rwkv_web.models.quantisation import NAMES as QUANTS


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    if text.lower().startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError("this needs a local path, so download the file first")
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def add_model_options(group: argparse._ActionsContainer) -> None:
    """Adds `lora`, `lora_alpha`, `state`, `tokenizer` and `quant`, as `load` takes them."""
    group.add_argument(
        "--lora",
        action="append",
        type=lambda text: {"source": path(text)},
        metavar="FILE",
        help="a LoRA adapter or a peft folder; repeat it to apply several in order",
    )
    group.add_argument(
        "--lora-alpha",
        action=_SetAlpha,
        type=float,
        metavar="A",
        help="the trainer's lora_alpha for the --lora before it or, before any, for pairs that the "
        "model's own file holds unmerged",
    )
    group.add_argument("--state", type=path, metavar="FILE", help="a tuned-state file")
    group.add_argument(
        "--tokenizer",
        type=_tokenizer,
        metavar="NAME|FILE",
        help="world, bytes or a vocabulary file (default: chosen from the model)",
    )
    group.add_argument(
        "--quant", type=str.lower, choices=QUANTS, help="quantise while loading (default: none)"
    )


def add_cache_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--no-cache", action="store_true", help="read a remote model without keeping a copy"
    )


def _tokenizer(text: str) -> str | Path:
    return text.lower() if text.lower() in ("world", "bytes") else path(text)


class _SetAlpha(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        adapter = namespace.lora[-1] if namespace.lora else None
        if "alpha" in adapter if adapter else namespace.lora_alpha is not None:
            raise argparse.ArgumentError(self, "give it once, after the --lora that it belongs to")
        if not math.isfinite(values):
            raise argparse.ArgumentError(self, "it must be a finite number")
        if adapter:
            adapter["alpha"] = values
        else:
            namespace.lora_alpha = values
