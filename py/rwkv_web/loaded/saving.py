"""Saving a loaded model as one file, with its adapters merged and its initial state inside."""

from collections.abc import AsyncIterator
from dataclasses import replace

from rwkv_web.arrays import Bytes
from rwkv_web.backends.base import Progress
from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.defaults import with_chat_format_of
from rwkv_web.loaded.initial_state import state_tensors
from rwkv_web.loaded.model import LoadedModel
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.saving import computed_slices, write_saved_model
from rwkv_web.sources import FileSource
from rwkv_web.sources.sinks import open_sink, would_replace


async def save_model(
    model: LoadedModel, target: object, overwrite: bool, progress: Progress
) -> None:
    """Write the weights as the back end holds them, but with every adapter merged.

    With `overwrite` the model's own file may be replaced, but never one shard of several, nor an
    adapter's file, a state's or a vocabulary's. The engine goes on reading the file as it was.
    """
    runner = model.runner
    runner.check_alive()
    checkpoint = runner.weights.checkpoint
    metadata = with_chat_format_of(model.variant.tunes_metadata, checkpoint.metadata)
    checkpoint = replace(checkpoint, metadata=metadata)
    weights = replace(runner.weights, checkpoint=checkpoint, edits=model.variant.edits, factors={})

    def read_matrix(matrix: Matrix) -> AsyncIterator[Bytes]:
        recipe = weights.recipe(matrix)
        if recipe == runner.weights.recipe(matrix):
            return runner.read_matrix(matrix)
        return computed_slices(recipe)  # the back end holds its LoRA beside it

    state = None
    if model.variant.chosen_state:
        state = state_tensors(model.variant.chosen_state.state, runner.model)

    own_file = _replaced_model_file(checkpoint, target)
    other_files = [source for source in checkpoint.sources if source is not own_file]
    inputs = [model.variant.files, model.base.tokenizer_option, other_files]
    with open_sink(target, overwrite, inputs) as sink:
        if own_file is not None:
            await own_file.outlive_replacement()
        await write_saved_model(
            sink,
            weights,
            state=state,
            tokenizer=model.base.tokenizer_option,
            read_matrix=read_matrix,
            progress=lambda _, done, total: progress("weights", done, total),
        )


def _replaced_model_file(checkpoint: Checkpoint, target: object) -> FileSource | None:
    """The file that holds all of the model's weights, if that is what `target` names."""
    if len(checkpoint.weight_files) != 1:  # the other shards would be of no use without one
        return None
    (file,) = checkpoint.weight_files
    return file if isinstance(file, FileSource) and would_replace(target, file) else None
