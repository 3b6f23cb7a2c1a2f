"""Loading a model, and changing its adapters, initial state or hooks, for good or for a request."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rwkv_web.backends.base import Backend, Confirm, Progress
from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.fingerprint import Fingerprinter
from rwkv_web.errors import Option, OptionError
from rwkv_web.loaded.additions import open_additions
from rwkv_web.loaded.lora import Lora
from rwkv_web.loaded.model import BaseModel, Fingerprints, LoadedModel
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.low_rank import unmerged
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner
from rwkv_web.sources import DownloadOptions, reading_through

STARTER = Path(__file__).parents[1] / "data" / "starter.safetensors"


async def load_model(
    checkpoint: Checkpoint,
    backend: Backend,
    *,
    quant: object,
    variant_options: Mapping[str, Any],
    tokenizer_option: object,
    defaults: Mapping[str, Any],
    cache_downloads: bool,
    progress: Progress,
    started: float,
) -> LoadedModel:
    """Put an open checkpoint on a back end. `variant_options` are as in `Variant.changed`."""
    quant_types = layer_types(quant, checkpoint.spec.layers)
    fingerprinter = Fingerprinter(checkpoint)
    checkpoint = fingerprinter.checkpoint  # the same, but summed as it is read
    downloads = DownloadOptions(cache_downloads, progress)
    additions = await open_additions(checkpoint, variant_options, tokenizer_option, downloads)
    variant = additions.variant
    initial = additions.initial

    with ExitStack() as undo:
        undo.callback(variant.close)
        weights = Weights(variant.checkpoint(checkpoint), quant_types, variant.edits)
        model, weights = unmerged(additions.model, weights)
        async with reading_through(checkpoint.sources, progress):
            runner = await Runner.load(
                backend, model, weights, variant.hooks, initial.state, progress
            )
            fingerprints = await _fingerprints(fingerprinter, weights, variant)
        initial.state.check_made_by(fingerprints.weights)
        undo.pop_all()

    base = BaseModel(
        fingerprinter=fingerprinter,
        defaults=defaults,
        tokenizer=additions.tokenizer,
        tokenizer_problem=additions.tokenizer_problem,
        tokenizer_option=tokenizer_option,
        cache_downloads=cache_downloads,
        warnings=additions.warnings,
        load_seconds=time.perf_counter() - started,
    )
    return LoadedModel(base, variant, runner, fingerprints, initial)


async def change_model(
    old: LoadedModel, options: Mapping[str, Any], progress: Progress, confirm: Confirm
) -> LoadedModel:
    """The successor of `old`, with another `lora`, `state` or `hooks`.

    After a failure, `old` works as before.
    """
    old.runner.check_alive()
    checkpoint = old.base.checkpoint
    model = old.runner.model
    weights = old.runner.weights
    downloads = DownloadOptions(old.base.cache_downloads, progress)

    with ExitStack() as undo:
        variant = await old.variant.changed(checkpoint, model, options, downloads)
        undo.callback(variant.close, keeping=old.variant)
        initial = await variant.initial_state(checkpoint, model)
        if "lora" in options:
            adapted = variant.checkpoint(checkpoint)
            weights = replace(weights, checkpoint=adapted, edits=variant.edits, factors={})
            model, weights = unmerged(build_model(adapted), weights)
        fingerprints = await _fingerprints(old.base.fingerprinter, weights, variant)
        initial.state.check_made_by(fingerprints.weights, is_initial="state" not in options)

        async with reading_through(checkpoint.sources, progress):
            runner = await old.runner.replace(
                model, weights, variant.hooks, initial.state, progress, confirm
            )
        undo.pop_all()

    old.variant.close(keeping=variant)
    return LoadedModel(old.base, variant, runner, fingerprints, initial)


async def with_initial_state(model: LoadedModel, state: object, layout: str | None) -> LoadedModel:
    """A view of the model that starts from the option `state`. `model` itself goes on working."""
    model.runner.check_alive()
    checkpoint = model.base.checkpoint
    graph = model.runner.model
    downloads = DownloadOptions(model.base.cache_downloads)
    options = {"state": state, "layout": layout}
    variant = await model.variant.changed(checkpoint, graph, options, downloads)
    initial = await variant.initial_state(checkpoint, graph)
    fingerprints = await _fingerprints(model.base.fingerprinter, model.runner.weights, variant)
    initial.state.check_made_by(fingerprints.weights)
    runner = model.runner.with_initial_state(initial.state)
    return LoadedModel(model.base, variant, runner, fingerprints, initial)


async def with_request_lora(model: LoadedModel, option: object) -> LoadedModel:
    """The model as a request with the option `lora` sees it.

    Its fingerprints are those of the model with that LoRA as the last of its adapters.
    """
    if option is None:
        return model
    model.runner.check_alive()
    if not isinstance(option, Lora) or option not in model.base.loras:
        raise OptionError(
            Option("lora"),
            " must be a LoRA that this engine has loaded, and has not unloaded since.",
            option="lora",
        )
    contents = model.base.loras[option]
    if not model.matrices.issuperset(contents.factors.matrices):
        raise OptionError(
            f"{option.name} changes the head, whose tokens have changed since. Load it again.",
            reason="wrong-model",
            file=option.name,
        )
    variant = replace(model.variant, request_lora=contents)
    fingerprints = await _fingerprints(model.base.fingerprinter, model.runner.weights, variant)
    runner = model.runner.with_lora(contents.factors if contents.factors.rank else None)
    return replace(model, variant=variant, runner=runner, fingerprints=fingerprints)


async def _fingerprints(
    fingerprinter: Fingerprinter, weights: Weights, variant: Variant
) -> Fingerprints:
    """The fingerprints of these weights under this variant.

    Only the first call on a checkpoint waits: for any weights that the back end did not read.
    """
    quant = sorted((layer, dtype.name) for layer, dtype in weights.quant.items())
    without_state = replace(variant, chosen_state=None)
    without_hooks = replace(without_state, hooks_id=b"")
    return Fingerprints(
        weights=await fingerprinter.of(quant, without_hooks.identity),
        with_hooks=await fingerprinter.of(quant, without_state.identity),
        with_initial_state=await fingerprinter.of(quant, variant.identity),
    )
