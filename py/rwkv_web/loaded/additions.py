"""What a model is loaded with besides its own weights: adapters, a state and a vocabulary."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rwkv_web.checkpoint import Checkpoint
from rwkv_web.errors import Message, OptionError
from rwkv_web.loaded.initial_state import InitialState
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.model import Model, build_model
from rwkv_web.sources import DownloadOptions
from rwkv_web.text.tokenizers import Tokenizer, choose_tokenizer


@dataclass(frozen=True)
class Additions:
    """The additions to a checkpoint, each known to fit it. The caller closes `variant`."""

    variant: Variant
    initial: InitialState
    model: Model  # with any tokens that the adapters add
    tokenizer: Tokenizer | None
    tokenizer_problem: OptionError | None  # why there is none
    warnings: tuple[str, ...]  # the checkpoint's and the tokenizer's


async def open_additions(
    checkpoint: Checkpoint,
    variant_options: Mapping[str, Any],
    tokenizer_option: object,
    downloads: DownloadOptions | None = None,
) -> Additions:
    """Open the additions, with no back end. `variant_options` are as in `Variant.changed`."""
    model = build_model(checkpoint)
    with ExitStack() as undo:
        variant = await Variant().changed(checkpoint, model, variant_options, downloads)
        undo.callback(variant.close)
        initial = await variant.initial_state(checkpoint, model)
        adapted = variant.checkpoint(checkpoint)
        if adapted.spec != model.spec:
            model = build_model(adapted)
        tokenizer, problem = await _open_tokenizer(tokenizer_option, checkpoint, adapted, downloads)
        undo.pop_all()

    warnings = list(checkpoint.warnings)
    if tokenizer is not None:
        warnings += tokenizer.warnings
    if problem is not None and checkpoint.vocabulary_file:
        warnings.append(Message("The model runs on token ids only. ", problem.message))
    return Additions(variant, initial, model, tokenizer, problem, tuple(warnings))


async def _open_tokenizer(
    option: object, base: Checkpoint, adapted: Checkpoint, downloads: DownloadOptions | None
) -> tuple[Tokenizer | None, OptionError | None]:
    """The tokenizer, or why the model has none. One that the caller named must work."""
    # Tokens that adapters add make room for a longer vocabulary, but do not change the default.
    checkpoint = base if option is None else adapted
    try:
        tokenizer = await choose_tokenizer(
            option,
            checkpoint.spec.vocab,
            checkpoint.vocabulary,
            checkpoint.vocabulary_file,
            downloads,
        )
    except OptionError as problem:
        if option is not None:
            raise
        return None, problem
    return tokenizer, None
