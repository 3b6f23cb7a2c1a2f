"""What a file is, and whether others fit it, without loading it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from math import prod

import numpy as np

from rwkv_web.backends.base import row_slices
from rwkv_web.checkpoint import Checkpoint, open_checkpoint
from rwkv_web.checkpoint.edits import Blend, Edits
from rwkv_web.errors import OptionError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.loaded.additions import open_additions
from rwkv_web.loaded.loading import STARTER
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import NAMES, layer_types
from rwkv_web.models.weights import Weights
from rwkv_web.sources import open_headers
from rwkv_web.text.tokenizers import choose_tokenizer


@dataclass(frozen=True)
class FileInfo:
    """A model's format, sizes and needs, as `inspect` gives them."""

    name: str
    container: str
    dialect: str
    version: str
    layers: int
    width: int
    ffn: int
    heads: int
    head_size: int
    vocab: int
    outputs: int
    parameters: int
    types: dict[str, int]  # how many tensors have each type
    tokenizer: str | None  # None if one must be given
    file_bytes: int
    memory: dict[str, int]  # bytes of weights and one state, for each value of `quant`
    unknown: list[str]  # tensors that the model does not use
    warnings: list[str] = field(default_factory=list)  # those that loading it would give
    needs_lora_alpha: bool = False  # it holds unmerged pairs


async def inspect(model: object, layout: str | None = None) -> FileInfo:
    """Describe a model without loading it. `model` and `layout` are as for `load`."""
    checkpoint = await open_checkpoint(await open_headers(model), layout)
    try:
        tensors = checkpoint.tensors.values()
        tokenizer, tokenizer_warnings = await _tokenizer(checkpoint)
        return FileInfo(
            name=checkpoint.name,
            container=checkpoint.container,
            dialect=checkpoint.dialect,
            **asdict(checkpoint.spec),
            parameters=sum(tensor.size for tensor in tensors),
            types=dict(Counter(tensor.dtype.name for tensor in tensors).most_common()),
            tokenizer=tokenizer,
            file_bytes=checkpoint.file_bytes,
            memory=_memory(checkpoint),
            unknown=sorted(checkpoint.extras),
            needs_lora_alpha=await _needs_alpha(checkpoint),
            warnings=checkpoint.warnings + tokenizer_warnings,
        )
    finally:
        checkpoint.close()


async def check(
    model: object = None,
    *,
    lora: Sequence[Mapping[str, object]] | None = None,
    lora_alpha: float | None = None,
    state: object = None,
    tokenizer: object = None,
    layout: str | None = None,
) -> None:
    """Raise as `load` would for an adapter, state or vocabulary that is damaged or does not fit.

    The model is not loaded, so a `State` from other weights of the same shape passes.
    """
    sources = await open_headers(STARTER if model is None else model)
    with closing(await open_checkpoint(sources, layout, lora_alpha)) as checkpoint:
        options = {"lora": lora, "state": state, "layout": layout}
        additions = await open_additions(checkpoint, options, tokenizer)
        with closing(additions.variant):
            await _check_values(additions.variant.edits)


async def _check_values(edits: Edits) -> None:
    """Refuse adapters that hold a NaN or an infinity. A load finds those as it merges them."""
    for name, changes in edits.items():
        for edit in changes:
            tensors = [edit.tensor] if isinstance(edit, Blend) else [edit.up, edit.down]
            for tensor in tensors:
                await _check_tensor(tensor, f"that adapts {name}")


async def _check_tensor(tensor: Tensor, name: str) -> None:
    row_bytes = F32.block_bytes * prod(tensor.shape[1:])
    for start, stop in row_slices(tensor.shape[0], row_bytes):
        values = await tensor.floats(start, stop)
        check_finite(values.reshape(1, -1).view(np.uint8), F32, name)


async def _needs_alpha(checkpoint: Checkpoint) -> bool:
    if not checkpoint.unmerged:
        return False
    from rwkv_web.checkpoint.adapters.files import unmerged_adapter

    return (await unmerged_adapter(checkpoint)).needs_alpha


def _memory(checkpoint: Checkpoint) -> dict[str, int]:
    """The bytes that the weights and one state take, for each value of `quant`."""
    model = build_model(checkpoint)
    state = F32.block_bytes * sum(memory.size for memory in model.memories)
    return {
        name: state + Weights(checkpoint, layer_types(name, model.spec.layers)).nbytes(model)
        for name in NAMES
    }


async def _tokenizer(checkpoint: Checkpoint) -> tuple[str | None, list[str]]:
    """The name of the tokenizer that a load would choose, if there is one, and its warnings."""
    try:
        tokenizer = await choose_tokenizer(
            None, checkpoint.spec.vocab, checkpoint.vocabulary, checkpoint.vocabulary_file
        )
    except OptionError:
        return None, []
    return tokenizer.name, tokenizer.warnings
