"""Writes a merged, quantised model as one file that opens with no further work."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.checkpoint import Checkpoint, saved
from rwkv_web.checkpoint.edits import edited
from rwkv_web.checkpoint.spec import STATE_PARTS
from rwkv_web.checkpoint.tuned_states import own_state
from rwkv_web.errors import OptionError
from rwkv_web.formats.dtypes import F32, SCALAR_TYPES
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.quantisers import encode
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.safetensors import SLICE_BYTES, Streamed, Written, write_safetensors
from rwkv_web.models.model import build_model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights
from rwkv_web.sources import open_sources
from rwkv_web.sources.sinks import Sink
from rwkv_web.text.tokenizers import ByteTokenizer, LongestMatchTokenizer, choose_tokenizer

ReadMatrix = Callable[[Matrix], AsyncIterator[Bytes]]


async def write_saved_model(
    sink: Sink,
    weights: Weights,
    *,
    state: Mapping[str, Tensor] | None = None,
    tokenizer: object = None,
    read_matrix: ReadMatrix | None = None,
    progress: Written | None = None,
) -> int:
    """Write a saved model, and return the file's size.

    `state` is a tuned state in place of the model's own, and `tokenizer` the option of that name.
    `read_matrix` is a back end's; without one, NumPy merges and quantises.
    """
    checkpoint = weights.checkpoint
    tensors: dict[str, Tensor | Streamed] = {
        name: weights.tensor(name) for name in checkpoint.tensors if not name.endswith(STATE_PARTS)
    }
    tensors.update(own_state(checkpoint, weights.edits) if state is None else state)

    layouts = {}
    for name, recipes in _recipes_by_tensor(weights).items():
        tensors[name], layout = _matrix_entry(recipes, read_matrix)
        if layout:
            layouts[name] = layout
    header = {"version": saved.FORMAT_VERSION, "matrices": layouts}

    vocabulary = await _vocabulary(checkpoint, tokenizer)
    if vocabulary:
        header["vocabulary"], data = vocabulary
        tensors[saved.VOCABULARY] = Streamed(data.shape, SCALAR_TYPES["U8"], partial(_once, data))

    metadata = {key: value for key, value in checkpoint.metadata.items() if key != "format"}
    metadata[saved.KEY] = json.dumps(header, separators=(",", ":"))
    return await write_safetensors(sink, tensors, metadata, progress)


def _recipes_by_tensor(weights: Weights) -> dict[str, list[Recipe]]:
    """The matrices in each tensor, in order. A stack of low-rank factors holds several."""
    grouped = defaultdict(list)
    for recipe in weights.recipes(build_model(weights.checkpoint)):
        grouped[recipe.matrix.name].append(recipe)
    for recipes in grouped.values():
        recipes.sort(key=lambda recipe: recipe.matrix.first_row)
    return grouped


def _matrix_entry(
    recipes: list[Recipe], read_matrix: ReadMatrix | None
) -> tuple[Streamed, dict[str, object] | None]:
    """A tensor's contents and, if safetensors alone cannot describe them, their layout."""
    first = recipes[0]
    dtype, transposed = first.dtype, first.matrix.transposed
    shape = first.canonical.T.shape if transposed else first.canonical.shape
    slices = partial(_slices, recipes, read_matrix)
    is_quantised = dtype.block > 1
    if is_quantised:
        contents = Streamed((*shape[:-1], dtype.row_bytes(shape[-1])), SCALAR_TYPES["U8"], slices)
    else:
        contents = Streamed(shape, dtype, slices)
    if not is_quantised and not transposed and first.scale == 1:
        return contents, None
    layout = {"type": dtype.name, "shape": shape, "transposed": transposed, "scale": first.scale}
    return contents, layout


async def _slices(recipes: list[Recipe], read_matrix: ReadMatrix | None) -> AsyncIterator[Bytes]:
    for recipe in recipes:
        slices = read_matrix(recipe.matrix) if read_matrix else computed_slices(recipe)
        async for data in slices:
            yield data


async def computed_slices(recipe: Recipe) -> AsyncIterator[Bytes]:
    """A matrix in slices, merged and quantised by NumPy."""
    tensor = edited(recipe.base, recipe.edits)
    matrix = recipe.matrix
    count = max(1, SLICE_BYTES // (4 * matrix.columns))
    for start in range(0, matrix.rows, count):
        if recipe.verbatim:
            data = await tensor.read(start, start + count)
            check_finite(data, recipe.dtype, matrix.name)
            yield data
        else:
            values = await tensor.floats(start, start + count)
            check_finite(values.view(np.uint8), F32, matrix.name)
            yield encode(values, recipe.dtype)


async def _once(data: Bytes) -> AsyncIterator[Bytes]:
    yield data


async def _vocabulary(checkpoint: Checkpoint, choice: object) -> tuple[str, Bytes] | None:
    """The name and bytes of a vocabulary to store. None if the default tokenizer is the same."""
    rows = checkpoint.spec.vocab
    vocabulary_file = checkpoint.vocabulary_file
    try:
        tokenizer = await choose_tokenizer(choice, rows, checkpoint.vocabulary, vocabulary_file)
    except OptionError:
        if choice is not None:
            raise
        # A file that cannot be used here is stored as it is, so that no default takes its place.
        if vocabulary_file is None:
            return None
        return vocabulary_file.name, await vocabulary_file.read(0, vocabulary_file.size)
    with suppress(OptionError):
        if tokenizer.fingerprint == (await choose_tokenizer(None, rows)).fingerprint:
            return None
    if isinstance(tokenizer, ByteTokenizer | LongestMatchTokenizer):  # as web-rwkv's JSON
        pieces = {token: list(piece) for token, piece in enumerate(tokenizer.token_bytes) if piece}
        text = json.dumps(pieces, separators=(",", ":"))
        return tokenizer.name, np.frombuffer(text.encode(), np.uint8)
    if choice is None and vocabulary_file:
        return tokenizer.name, await vocabulary_file.read(0, vocabulary_file.size)
    (source,) = await open_sources(choice)
    try:
        return tokenizer.name, await source.read(0, source.size)
    finally:
        source.close()
