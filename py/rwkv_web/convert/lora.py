"""Any adapter as a plain LoRA under RWKV-PEFT's names, the form in which adapters are written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rwkv_web.checkpoint.adapters import Adapter, terms_of
from rwkv_web.checkpoint.dialects import blinkdl
from rwkv_web.checkpoint.spec import family_of
from rwkv_web.errors import FileError
from rwkv_web.formats import Tensor

# Tensor names that only one version has. An adapter may hold too few for `family_of`.
_VERSION_PATTERNS = {
    "7": r"\.att\.[wavg][012]$",
    "6": r"\.time_maa_|\.time_decay_w",
    "5": r"\.time_faaaa$",
}


@dataclass(frozen=True)
class PlainLora:
    """An adapter in which each pair adds alpha / rank × B A, with one alpha for all pairs."""

    tensors: dict[str, Tensor]
    alpha: float | None  # None if the adapter does not state it, or has no pairs
    version: str  # of RWKV


def as_plain_lora(adapter: Adapter) -> PlainLora:
    """The adapter as a plain LoRA. Any other scale, such as rsLoRA's, is folded into B."""
    changes = adapter.changes
    alpha = adapter.alpha
    if changes.initial:  # PiSSA, which is then a LoRA of twice the rank at a scale of 1
        alpha = max(pair.up.shape[1] for pair in changes.pairs.values())

    tensors = _disha_tensors(adapter)
    for term in terms_of(adapter, _version_by_names(changes.whole)):
        pair = term.pair
        if pair is None:
            assert term.tensor
            tensors[term.name] = term.tensor
            continue
        if term.tensor or not term.name.endswith(".weight"):
            raise FileError(
                f"{adapter.name} adapts {term.name:.100}, which is not a linear layer under "
                "BlinkDL's names, so it cannot be written as an adapter. Merge it into its model."
            )
        rank = pair.up.shape[1]
        scale = rank / pair.divisor
        if pair.alpha is not None and alpha:
            scale *= pair.alpha / alpha
        module = term.name.removesuffix(".weight")
        tensors[f"{module}.lora_A"] = pair.down
        tensors[f"{module}.lora_B"] = pair.up.scaled(scale)

    tensors = blinkdl.final_bonus(tensors)
    version = _version_by_names(tensors) or family_of(tensors)
    return PlainLora(tensors, alpha if changes.pairs else None, version)


def _disha_tensors(adapter: Adapter) -> dict[str, Tensor]:
    """The adapter's DiSHA shards. Its other changes that have no pair need the base to compute."""
    tensors = {}
    for change in adapter.changes.derived:
        if change.shard is None or not change.name.startswith(("blocks.", "head.")):
            raise FileError(
                f"What {change.stored:.100} of {adapter.name} does depends on its base, so it "
                "cannot be written as an adapter. Merge it into its model."
            )
        tensors[change.name.removesuffix("weight") + "disha"] = change.shard
    return tensors


def _version_by_names(tensors: Mapping[str, Tensor]) -> str | None:
    for version, pattern in _VERSION_PATTERNS.items():
        if any(re.search(pattern, name) for name in tensors):
            return version
    return None
