"""Hugging Face peft's `adapter_config.json`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.errors import FileError
from rwkv_web.formats.limits import are_counts

NAME = "adapter_config.json"

MAX_PATTERN = 1000  # characters

_TYPES = ("LORA", "MISS", "BONE", "TRAINABLE_TOKENS")
# Settings under which the adapter is more than a change to each matrix.
_OTHER_MATHS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "lora_bias": "LoRA with a bias",
    "layer_replication": "LoRA with replicated layers",
}
# peft names each new variant `use_...` or `..._config`. Only these leave the maths as it is.
_HARMLESS = {"use_rslora"} | {
    f"{name}_config" for name in ("eva", "velora", "megatron", "runtime", "corda", "loftq")
}
# Ways to start training that leave the base as it is, and the names of some that do not.
_PLAIN_STARTS = ("none", "true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
_OTHER_STARTS = {"olora": "OLoRA", "corda": "CorDA", "loftq": "LoftQ", "lora_ga": "LoRA-GA"}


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
    pissa: bool = False  # each matrix loses its principal part
    mini: bool = False  # MiSS's D repeats along the outputs
    tokens: Mapping[str, list[int]] = field(default_factory=dict)  # by the module's ending

    @property
    def identity(self) -> str:
        """Part of a fingerprint, so the same settings must always give the same text."""
        more = (self.pissa, self.mini, self.tokens)
        return (
            f"Config(alpha={self.alpha}, rank={self.rank}, rank_stabilised={self.rank_stabilised}, "
            f"alphas={self.alphas}, ranks={self.ranks}){more if any(more) else ''}"
        )

    def without_pissa(self) -> "Config":
        return replace(self, pissa=False)

    def token_ids(self, module: str) -> list[int] | None:
        return next((ids for ending, ids in self.tokens.items() if module.endswith(ending)), None)


def read_config(values: Mapping[str, Any], file: str) -> Config:
    """`file` is the name of the adapter's weights."""
    start = str(values.get("init_lora_weights")).lower()
    _refuse_other_maths(values, start, file)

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
    tokens = values.get("trainable_token_indices") or values.get("token_indices") or {}
    tokens = tokens if isinstance(tokens, dict) else {"": tokens}
    if not all(isinstance(ids, list) and are_counts(ids) for ids in tokens.values()):
        raise faulty("trainable_token_indices", "a list of ids")
    return Config(
        alpha=values.get("lora_alpha"),
        rank=values.get("r"),
        rank_stabilised=stabilised,
        alphas=tables["alpha_pattern"],
        ranks=tables["rank_pattern"],
        pissa=start == "pissa",
        mini=values.get("init_weights") == "mini",
        tokens=tokens,
    )


def _refuse_other_maths(values: Mapping[str, Any], start: str, file: str) -> None:
    if (kind := str(values.get("peft_type") or "LORA")).upper() not in _TYPES:
        raise other_maths(file, f"peft {kind:.40}")
    if start.startswith("pissa_"):
        raise FileError(
            f"{file} is a PiSSA adapter that started from a randomised SVD ({start:.40}), which "
            "was not saved. In peft, save it with path_initial_model_for_weight_conversion, or "
            "merge it into its base."
        )
    if start not in (*_PLAIN_STARTS, "pissa"):
        raise other_maths(file, _OTHER_STARTS.get(start, f"peft {start:.40}"))
    for key, value in values.items():
        variant = (key.startswith("use_") or key.endswith("_config")) and key not in _HARMLESS
        if value and (variant or key in _OTHER_MATHS):
            raise other_maths(file, _OTHER_MATHS.get(key, f"peft {key:.40}"))


def for_module(table: Mapping[str, float], module: str) -> float | None:
    """As in peft, the first pattern that matches the end of the module's path decides."""
    return next((value for key, value in table.items() if _compiled(key).fullmatch(module)), None)


def _compiled(key: str) -> re.Pattern[str]:
    if len(key) > MAX_PATTERN:
        raise OverflowError
    return re.compile(rf"(.*\.)?({key})")
