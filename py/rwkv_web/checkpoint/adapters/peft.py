"""Reads Hugging Face peft's `adapter_config.json`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.errors import FileError
from rwkv_web.formats.limits import are_counts

NAME = "adapter_config.json"

MAX_PATTERN = 1000  # characters

_TYPES = ("LORA", "MISS", "BONE", "TRAINABLE_TOKENS")
# Settings under which the adapter is more than a change to each matrix.
_UNSUPPORTED_SETTINGS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "lora_bias": "LoRA with a bias",
    "layer_replication": "LoRA with replicated layers",
}
# peft names each new variant `use_...` or `..._config`. Only these leave the maths as it is.
_HARMLESS_SETTINGS = {"use_rslora"} | {
    f"{name}_config" for name in ("eva", "velora", "megatron", "runtime", "corda", "loftq")
}
# Ways to start training that leave the base as it is, and the names of some that do not.
_PLAIN_STARTS = ("none", "true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
_OTHER_STARTS = {"olora": "OLoRA", "corda": "CorDA", "loftq": "LoftQ", "lora_ga": "LoRA-GA"}


def unsupported_method(file: str, method: str) -> FileError:
    """The error for an adapter that is more than a change to each matrix."""
    return FileError(
        f"{file} is a {method} adapter, which needs other maths than LoRA's. Merge it into its "
        "base with the trainer's own script, and open the result as a model."
    )


@dataclass(frozen=True)
class Config:
    """The settings that change what an adapter's tensors mean. The defaults are a plain LoRA's."""

    alpha: float | None = None
    rank: float | None = None
    rank_stabilised: bool = False  # the scale is alpha / √rank
    alphas: Mapping[str, float] = field(default_factory=dict)  # by a pattern for the module
    ranks: Mapping[str, float] = field(default_factory=dict)
    pissa: bool = False  # each matrix loses its principal part
    mini: bool = False  # MiSS's D repeats along the outputs
    tokens: Mapping[str, list[int]] = field(default_factory=dict)  # by the module's ending

    @property
    def identity(self) -> str:
        """The settings as text. It is part of the fingerprint, so its form must never change."""
        text = (
            f"Config(alpha={self.alpha}, rank={self.rank}, rank_stabilised={self.rank_stabilised}, "
            f"alphas={self.alphas}, ranks={self.ranks})"
        )
        if self.pissa or self.mini or self.tokens:
            text += str((self.pissa, self.mini, self.tokens))
        return text

    def token_ids(self, module: str) -> list[int] | None:
        """The tokens whose rows were trained in this module."""
        return next((ids for ending, ids in self.tokens.items() if module.endswith(ending)), None)


def read_config(values: Mapping[str, Any], file: str) -> Config:
    """The config in a parsed file, checked. `file` is the name of the adapter's weights."""
    start = str(values.get("init_lora_weights")).lower()
    _refuse_unsupported(values, start, file)
    rank_stabilised = values.get("use_rslora") or False
    if not isinstance(rank_stabilised, bool):
        raise _bad_setting(file, "use_rslora", "true or false")
    return Config(
        alpha=_read_number(values, "lora_alpha", file),
        rank=_read_number(values, "r", file),
        rank_stabilised=rank_stabilised,
        alphas=_read_pattern_table(values, "alpha_pattern", file),
        ranks=_read_pattern_table(values, "rank_pattern", file),
        pissa=start == "pissa",
        mini=values.get("init_weights") == "mini",
        tokens=_read_token_ids(values, file),
    )


def _bad_setting(file: str, key: str, wanted: str) -> FileError:
    return FileError(f"In the {NAME} of {file}, {key} is not {wanted}. Correct it.")


def _read_number(values: Mapping[str, Any], key: str, file: str) -> float | None:
    value = values.get(key)
    if value is None or is_factor(value):
        return value
    raise _bad_setting(file, key, "a usable number")


def _read_pattern_table(values: Mapping[str, Any], key: str, file: str) -> dict[str, float]:
    """A table of numbers, by regular expressions for the modules that they apply to."""
    table = values.get(key) or {}
    if not isinstance(table, dict) or not all(is_factor(value) for value in table.values()):
        raise _bad_setting(file, key, "a table of numbers")
    try:
        for pattern in table:
            _compiled(pattern)
    except (re.error, RecursionError, OverflowError):
        raise _bad_setting(file, key, "keyed by regular expressions") from None
    return table


def _read_token_ids(values: Mapping[str, Any], file: str) -> dict[str, list[int]]:
    tokens = values.get("trainable_token_indices") or values.get("token_indices") or {}
    if not isinstance(tokens, dict):
        tokens = {"": tokens}  # one list, for whichever module has such rows
    if not all(isinstance(ids, list) and are_counts(ids) for ids in tokens.values()):
        raise _bad_setting(file, "trainable_token_indices", "a list of ids")
    return dict(tokens)


def _refuse_unsupported(values: Mapping[str, Any], start: str, file: str) -> None:
    """Raise if a peft config asks for something that cannot be applied.

    `start` is how training was initialised: `init_lora_weights`, in lower case.
    """
    kind = str(values.get("peft_type") or "LORA")
    if kind.upper() not in _TYPES:
        raise unsupported_method(file, f"peft {kind:.40}")
    if start.startswith("pissa_"):
        raise FileError(
            f"{file} is a PiSSA adapter that started from a randomised SVD ({start:.40}), which "
            "was not saved. In peft, save it with path_initial_model_for_weight_conversion, or "
            "merge it into its base."
        )
    if start not in (*_PLAIN_STARTS, "pissa"):
        raise unsupported_method(file, _OTHER_STARTS.get(start, f"peft {start:.40}"))
    for key, value in values.items():
        if not value or key in _HARMLESS_SETTINGS:
            continue
        if key in _UNSUPPORTED_SETTINGS or key.startswith("use_") or key.endswith("_config"):
            raise unsupported_method(file, _UNSUPPORTED_SETTINGS.get(key, f"peft {key:.40}"))


def for_module(table: Mapping[str, float], module: str) -> float | None:
    """The value of the first pattern that matches the end of the module's path, as in peft."""
    return next((value for key, value in table.items() if _compiled(key).fullmatch(module)), None)


def _compiled(key: str) -> re.Pattern[str]:
    if len(key) > MAX_PATTERN:
        raise OverflowError("the pattern is too long")
    return re.compile(rf"(.*\.)?({key})")
