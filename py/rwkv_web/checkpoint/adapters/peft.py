"""Hugging Face peft's `adapter_config.json`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.checkpoint.adapters.options import is_factor
from rwkv_web.errors import FileError

NAME = "adapter_config.json"

# Settings under which the adapter is more than a change to each matrix.
_OTHER_MATHS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "lora_bias": "LoRA with a bias",
    "layer_replication": "LoRA with replicated layers",
    "trainable_token_indices": "LoRA with trainable tokens",
}
# Ways to start training that also change the base.
_OTHER_STARTS = {"pissa": "PiSSA", "olora": "OLoRA", "corda": "CorDA", "loftq": "LoftQ"}


def other_maths(file: str, method: str) -> FileError:
    return FileError(
        f"{file} is a {method} adapter, which needs other maths than LoRA's. Merge it into its "
        "base with the trainer's own script, and open the result as a model."
    )


@dataclass(frozen=True)
class Config:
    """The default is that of an adapter with no such file."""

    alpha: float | None = None
    rank: float | None = None
    rank_stabilised: bool = False  # the scale is alpha / √rank
    alphas: Mapping[str, float] = field(default_factory=dict)  # by a pattern for the module
    ranks: Mapping[str, float] = field(default_factory=dict)


def read_config(values: Mapping[str, Any], file: str) -> Config:
    """`file` is the name of the adapter's weights."""
    if (kind := str(values.get("peft_type") or "LORA")).upper() != "LORA":
        raise other_maths(file, f"peft {kind:.40}")
    for key, method in _OTHER_MATHS.items():
        if values.get(key):
            raise other_maths(file, method)
    if start := _OTHER_STARTS.get(str(values.get("init_lora_weights")).lower().split("_")[0]):
        raise other_maths(file, start)

    def faulty(key: str, wanted: str) -> FileError:
        return FileError(f"In the {NAME} of {file}, {key} is not {wanted}. Correct it.")

    for key in ("lora_alpha", "r"):
        if values.get(key) is not None and not is_factor(values[key]):
            raise faulty(key, "a usable number")
    tables = {key: values.get(key) or {} for key in ("alpha_pattern", "rank_pattern")}
    for key, table in tables.items():
        if not isinstance(table, dict) or not all(map(is_factor, table.values())):
            raise faulty(key, "a table of numbers")
        try:
            list(map(_compiled, table))
        except (re.error, RecursionError, OverflowError):
            raise faulty(key, "keyed by regular expressions") from None
    stabilised = values.get("use_rslora") or False
    if not isinstance(stabilised, bool):
        raise faulty("use_rslora", "true or false")
    return Config(values.get("lora_alpha"), values.get("r"), stabilised, *tables.values())


def for_module(table: Mapping[str, float], module: str) -> float | None:
    """As in peft, the first pattern that matches the end of the module's path decides."""
    return next((value for key, value in table.items() if _compiled(key).fullmatch(module)), None)


def _compiled(key: str) -> re.Pattern[str]:
    return re.compile(rf"(.*\.)?({key})")
