"""The description of a loaded model that callers see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rwkv_web.formats.quantisers import QUANTS
from rwkv_web.loaded.model import LoadedModel
from rwkv_web.models.quantisation import describe_types
from rwkv_web.models.weights import PROJECTION
from rwkv_web.runtime import Runner

if TYPE_CHECKING:
    from rwkv_web.checkpoint.adapters import LoraInfo


@dataclass(frozen=True)
class Info:
    """What is loaded, and where it runs."""

    name: str
    version: str
    layers: int
    width: int
    vocab: int
    outputs: int  # the length of a row of logits
    backend: str
    device: str  # the GPU, or the CPU's kernels
    weight_bytes: int
    tokenizer: str | None  # None if the model suggests none; only text calls need one
    defaults: dict[str, Any]  # of a chat request
    quant: str | list[str]
    lora: list[LoraInfo]
    state: str | None  # the file that the initial state came from, unless that is blank
    fingerprint: str  # of all that gives a state its meaning
    warnings: list[str]  # each was also issued as a LoadWarning


def describe(model: LoadedModel, chat_defaults: Mapping[str, Any]) -> Info:
    spec = model.spec
    backend = model.runner.backend
    tokenizer = model.base.tokenizer
    return Info(
        name=model.name,
        version=spec.version,
        layers=spec.layers,
        width=spec.width,
        vocab=spec.vocab,
        outputs=spec.outputs,
        backend=backend.name,
        device=backend.adapter,
        weight_bytes=backend.weight_bytes,
        tokenizer=tokenizer.name if tokenizer else None,
        defaults=dict(chat_defaults),
        quant=_describe_quant(model.runner),
        lora=model.variant.adapters,
        state=model.initial.name,
        fingerprint=model.fingerprints.with_initial_state,
        warnings=model.warnings,
    )


def _describe_quant(runner: Runner) -> str | list[str]:
    """Each layer's quantisation: as it was asked for, or as a saved model came."""
    by_layer = dict(runner.weights.quant)
    for recipe in runner.weights.recipes(runner.model):
        projection = PROJECTION.fullmatch(recipe.matrix.name)
        if projection and recipe.dtype in QUANTS.values():
            by_layer[int(projection[1])] = recipe.dtype
    return describe_types(by_layer, runner.spec.layers)
