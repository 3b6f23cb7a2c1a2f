"""A LoRA that requests can choose: reading its factors, or saying why it cannot run that way."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint.defaults import read_defaults, with_chat_format_of
from rwkv_web.checkpoint.edits import LowRank
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.models.low_rank import separable_edits
from rwkv_web.models.model import Model
from rwkv_web.models.weights import Weights
from rwkv_web.notices import some_of
from rwkv_web.runtime.lora_stack import Factors
from rwkv_web.sources import DownloadOptions

# Other requests' tokens meet these numbers too, before a mask of zeros. No sum may overflow there.
MAX_FACTOR_VALUE = 1e18


@dataclass(frozen=True, eq=False)
class Lora:
    """What `Engine.load_lora` gives, and a request takes as `lora`."""

    name: str
    alpha: float | None  # as given, or from its config; None for several adapters
    strength: float
    rank: int
    tensors: int  # how many of the model's it changes
    nbytes: int  # held on the host; the back end holds a copy while requests use it
    defaults: dict[str, Any]  # the chat format that it was tuned in, if its file says
    warnings: list[str]


@dataclass(frozen=True)
class LoraContents:
    """All that the engine holds of a `Lora`. Its files are closed."""

    factors: Factors
    identity: tuple[object, ...]  # its part of a fingerprint
    metadata: list[Mapping[str, str]]


def entries_of(
    source: object, alpha: object, strength: object, blend: object
) -> Sequence[Mapping[str, object]]:
    """The arguments of `Engine.load_lora` as entries of the option `lora`."""
    if not isinstance(source, list | tuple) or not any(isinstance(e, Mapping) for e in source):
        return [{"source": source, "alpha": alpha, "strength": strength, "blend": blend}]
    if alpha is not None or blend is not None or strength not in (None, 1):
        raise OptionError("With a list of adapters, give each its alpha, strength and blend.")
    return source


async def read_lora(
    entries: Sequence[Mapping[str, object]],
    model: Model,
    weights: Weights,
    downloads: DownloadOptions,
) -> tuple[Lora, LoraContents]:
    """Read adapters, given as entries of the option `lora`, for a model that is loaded."""
    # Imported on demand, since most loads have no adapter and start-up time matters.
    from rwkv_web.checkpoint.adapters import open_stack

    base = replace(weights.checkpoint, unmerged={})  # the model has applied those already
    stack = await open_stack(entries, base, downloads=downloads)
    try:
        name = " + ".join(info.name for info in stack.infos)
        if stack.checkpoint.spec != base.spec:
            raise _must_be_merged(name, "it adds tokens")
        separable = separable_edits(model, Weights(base, edits=stack.edits))
        others = sorted(stack.edits.keys() - {matrix.name for matrix in separable})
        if others:
            whole = [n for n in others if not all(isinstance(e, LowRank) for e in stack.edits[n])]
            if whole:
                raise _must_be_merged(name, f"it changes whole tensors ({some_of(whole)})")
            raise _must_be_merged(name, f"it changes embeddings ({some_of(others)})")
        pairs = {}
        for matrix, edits in separable.items():
            pairs[matrix] = await _read_pair(edits, f"In {name}, the pair for {matrix.name}")
            await asyncio.sleep(0)  # so that replies in progress go on
    finally:
        stack.close()

    factors = Factors(pairs)
    metadata: list[Mapping[str, str]] = [each.adapter.metadata for each in stack.opened.values()]
    is_single = len(stack.infos) == 1
    lora = Lora(
        name=name,
        alpha=stack.infos[0].alpha if is_single else None,
        strength=stack.infos[0].strength if is_single else 1.0,
        rank=factors.rank,
        tensors=len(stack.edits),
        nbytes=factors.nbytes,
        defaults=read_defaults(with_chat_format_of(metadata, {})),
        warnings=stack.warnings,
    )
    return lora, LoraContents(factors, stack.identity, metadata)


async def _read_pair(edits: list[LowRank], subject: str) -> tuple[Floats, Floats]:
    """Down, and up with its scale. Several edits of one matrix become one, of their total rank."""
    with np.errstate(all="ignore"):
        down = np.concatenate([await edit.down.floats() for edit in edits])
        ups = [np.float32(edit.scale) * await edit.up.floats() for edit in edits]
    up = np.concatenate(ups, axis=1)
    for factor in (down, up):
        if not np.abs(factor).max() <= MAX_FACTOR_VALUE:  # NaN fails too
            raise FileError(
                f"{subject} holds values that are not finite, or far too large. Its training "
                "may have diverged."
            )
    return down, up


def _must_be_merged(name: str, cause: str) -> OptionError:
    return OptionError(
        f"{name} cannot be a request's own LoRA, because {cause}. Merge it into the model "
        "instead: load the model with it as ",
        Option("lora"),
        ".",
        reason="unsupported",
        option="source",
    )
