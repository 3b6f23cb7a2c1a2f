"""What `serve --api` will serve under each name, worked out from the files' headers.

No base's weights are read, so a wrong file or name is refused at once, though models load later.
"""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rwkv_web.checkpoint import Checkpoint, open_checkpoint
from rwkv_web.checkpoint.defaults import read_defaults, with_chat_format_of
from rwkv_web.cli.api.model_flags import ModelFlags
from rwkv_web.errors import FileError, OptionError
from rwkv_web.loaded.initial_state import open_initial_state
from rwkv_web.loaded.loading import STARTER
from rwkv_web.loaded.lora import read_lora
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import State
from rwkv_web.runtime.slots import MAX_SLOTS
from rwkv_web.serving.cache import PrefixCache
from rwkv_web.sources import DownloadOptions, open_headers
from rwkv_web.sources.catalogue import find_entry
from rwkv_web.text.tokenizers import choose_tokenizer


@dataclass(frozen=True)
class Tune:
    """A named LoRA or state, or one of each, that is served as a model on a base."""

    name: str
    lora: Mapping[str, Any] | None  # the arguments of `load_lora`
    state: Path | None
    layout: str | None  # of the state's file


@dataclass
class ModelPlan:
    """A base model, and the tunes on it."""

    flags: ModelFlags
    name: str
    nbytes: int  # when it is loaded and busy: its weights, slots, prefix cache and tunes
    # Each with the `template` and `thinking` that it was tuned with, if its files say.
    tunes: list[tuple[Tune, dict[str, Any]]] = field(default_factory=list)

    @property
    def names(self) -> dict[str, str]:
        """As `ModelDirectory.names`. A model of the catalogue also has its name there."""
        names = {self.name: self.name} | {tune.name: tune.name for tune, _ in self.tunes}
        entry = find_entry(self.flags.source)
        if entry is not None and self.flags.name is None:
            names.setdefault(entry.name, self.name)
        return names

    @property
    def first_state(self) -> Path | None:
        """The first state that needs no named LoRA."""
        return next((tune.state for tune, _ in self.tunes if tune.lora is None), None)


def read_tunes(models: list[ModelFlags]) -> list[list[Tune]]:
    """The tunes that follow each model, in the order of `models`."""
    tunes_by_model = []
    for flags in models:
        loras = dict(flags.named_lora)
        states = dict(flags.states)
        _check_unique("LoRAs", [name for name, _ in flags.named_lora], "--lora")
        _check_unique("states", [name for name, _ in flags.states], "--state")
        names = loras | states
        tunes = [Tune(name, loras.get(name), states.get(name), flags.layout) for name in names]
        tunes_by_model.append(tunes)
    return tunes_by_model


async def plan_models(
    models: list[ModelFlags], tunes_by_model: list[list[Tune]], quant: str
) -> list[ModelPlan]:
    with ExitStack() as stack:
        bases = []
        for flags in models:
            sources = await open_headers(flags.source or STARTER)
            checkpoint = await open_checkpoint(sources, flags.layout, lora_alpha=flags.lora_alpha)
            stack.callback(checkpoint.close)
            bases.append((await _plan_base(flags, checkpoint, quant), checkpoint))
        for own_base, tunes in zip(bases, tunes_by_model, strict=True):
            others = [base for base in bases if base is not own_base]
            for tune in tunes:
                await _place(tune, own_base, others)

    plans = [plan for plan, _ in bases]
    names = [plan.name for plan in plans] + [tune.name for own in tunes_by_model for tune in own]
    _check_unique("models", names, "--model")
    return plans


Base = tuple[ModelPlan, Checkpoint]


async def _plan_base(flags: ModelFlags, checkpoint: Checkpoint, quant: str) -> ModelPlan:
    model = build_model(checkpoint)
    variant = await Variant().changed(checkpoint, model, {"lora": flags.merged_lora})
    with closing(variant):
        adapted = variant.checkpoint(checkpoint)
        if flags.tokenizer is not None:
            await choose_tokenizer(
                flags.tokenizer, adapted.spec.vocab, adapted.vocabulary, adapted.vocabulary_file
            )
        weights = Weights(adapted, layer_types(quant, model.spec.layers), variant.edits)
        weight_bytes = weights.nbytes(build_model(adapted))
    state_bytes = State.blank(model).nbytes
    nbytes = weight_bytes + MAX_SLOTS * state_bytes + PrefixCache(state_bytes).capacity
    return ModelPlan(flags, flags.name or checkpoint.name, nbytes)


async def _place(tune: Tune, own_base: Base, others: list[Base]) -> None:
    """Add a tune to the model before it or, if it fits one other model instead, to that."""
    plan, checkpoint = own_base
    try:
        chat_format, nbytes = await _fit(tune, checkpoint)
    except FileError:
        fitting = [base for base in others if await _fits(tune, base[1])]
        if len(fitting) != 1:
            raise
        plan, checkpoint = fitting[0]
        chat_format, nbytes = await _fit(tune, checkpoint)
    plan.tunes.append((tune, chat_format))
    plan.nbytes += nbytes


async def _fits(tune: Tune, checkpoint: Checkpoint) -> bool:
    try:
        await _fit(tune, checkpoint)
    except FileError:
        return False
    return True


async def _fit(tune: Tune, checkpoint: Checkpoint) -> tuple[dict[str, Any], int]:
    """A tune's chat format and size on this base. Raises if it was made for another."""
    model = build_model(checkpoint)
    chat_format: dict[str, Any] = {}
    nbytes = 0
    if tune.lora is not None:
        try:
            lora, _ = await read_lora([tune.lora], model, Weights(checkpoint), DownloadOptions())
        except OptionError as error:
            if error.reason != "unsupported":
                raise
            raise OptionError(error.message, " That is, give it no name.") from None
        chat_format |= lora.defaults
        nbytes += 2 * lora.nbytes  # the back end has a copy
    if tune.state is not None:
        initial = await open_initial_state(tune.state, model, layout=tune.layout)
        chat_format |= read_defaults(with_chat_format_of([initial.metadata], {}))
        nbytes += initial.state.nbytes
    return chat_format, nbytes


def _check_unique(kind: str, names: list[str], flag: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise OptionError(f"Two {kind} are called {name}. Name one, as in {flag} NAME=FILE.")
