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
from rwkv_web.formats.dtypes import F32, PLAIN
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
    """Returns the file's size.

    `state` is a tuned state in place of the model's own, and `tokenizer` the option of that name.
    `read_matrix` is a back end's; without one, NumPy merges and quantises.
    """
    checkpoint = weights.checkpoint
    parts: dict[str, list[Recipe]] = defaultdict(list)
    for recipe in weights.recipes(build_model(checkpoint)):
        parts[recipe.matrix.name].append(recipe)

    tensors: dict[str, Tensor | Streamed] = {
        name: weights.tensor(name) for name in checkpoint.tensors if not name.endswith(STATE_PARTS)
    }
    tensors.update(own_state(checkpoint, weights.edits) if state is None else state)
    matrices = {}
    for name, recipes in parts.items():
        first = recipes[0]
        dtype, transposed = first.dtype, first.matrix.transposed
        shape = (first.canonical.T if transposed else first.canonical).shape
        slices = partial(_slices, sorted(recipes, key=lambda r: r.matrix.first_row), read_matrix)
        if dtype.block > 1:
            tensors[name] = Streamed((*shape[:-1], dtype.row_bytes(shape[-1])), PLAIN["U8"], slices)
        else:
            tensors[name] = Streamed(shape, dtype, slices)
        if dtype.block > 1 or transposed or first.scale != 1:
            layout = {"transposed": transposed, "scale": first.scale}
            matrices[name] = {"type": dtype.name, "shape": shape, **layout}

    header = {"version": saved.FORMAT_VERSION, "matrices": matrices}
    if vocabulary := await _vocabulary(checkpoint, tokenizer):
        header["vocabulary"], data = vocabulary
        tensors[saved.VOCABULARY] = Streamed(data.shape, PLAIN["U8"], partial(_once, data))
    metadata = {key: value for key, value in checkpoint.metadata.items() if key != "format"}
    metadata[saved.KEY] = json.dumps(header, separators=(",", ":"))
    return await write_safetensors(sink, tensors, metadata, progress)


async def _slices(recipes: list[Recipe], read_matrix: ReadMatrix | None) -> AsyncIterator[Bytes]:
    for recipe in recipes:
        async for data in read_matrix(recipe.matrix) if read_matrix else _computed(recipe):
            yield data


async def _computed(recipe: Recipe) -> AsyncIterator[Bytes]:
    tensor, matrix = edited(recipe.base, recipe.edits), recipe.matrix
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
    """A vocabulary file and its name, unless the model's size suggests the same tokenizer."""
    rows, beside = checkpoint.spec.vocab, checkpoint.vocabulary_file
    try:
        tokenizer = await choose_tokenizer(choice, rows, checkpoint.vocabulary, beside)
    except OptionError:
        if choice is not None:
            raise
        # A file that cannot be used here is kept, so that no default takes its place.
        return (beside.name, await beside.read(0, beside.size)) if beside else None
    with suppress(OptionError):
        if tokenizer.fingerprint == (await choose_tokenizer(None, rows)).fingerprint:
            return None
    if isinstance(tokenizer, ByteTokenizer | LongestMatchTokenizer):  # as web-rwkv's JSON
        pieces = {token: list(piece) for token, piece in enumerate(tokenizer.token_bytes) if piece}
        text = json.dumps(pieces, separators=(",", ":"))
        return tokenizer.name, np.frombuffer(text.encode(), np.uint8)
    if choice is None and beside:
        return tokenizer.name, await beside.read(0, beside.size)
    (source,) = await open_sources(choice)
    try:
        return tokenizer.name, await source.read(0, source.size)
    finally:
        source.close()
