"""The converter's input under canonical names: a merged model, an adapter or a tuned state."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.checkpoint import Checkpoint, kind_of_files, open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter, open_stack
from rwkv_web.checkpoint.defaults import defaults_metadata, read_defaults, with_chat_format_of
from rwkv_web.checkpoint.edits import Edits, edited
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE_PARTS
from rwkv_web.checkpoint.tuned_states import open_tuned_state, own_state
from rwkv_web.convert.lora import as_plain_lora
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import BF16, F16, F32
from rwkv_web.formats.tensor import concatenate
from rwkv_web.notices import some_of
from rwkv_web.sources import Source, open_sources

_MODEL_OPTIONS = ("lora", "state", "pad_head")


@dataclass(frozen=True)
class Contents:
    """What is to be converted. Its tensors are lazy, with any adapters already applied."""

    name: str
    kind: str  # "model", "adapter" or "state"
    version: str  # of RWKV
    tensors: dict[str, Tensor]
    sources: list[Source]  # every file that they come from
    metadata: dict[str, str]  # to pass on, with the defaults for replies
    warnings: list[str] = field(default_factory=list)
    alpha: float | None = None  # of an adapter, where its files state it
    # Of a model only:
    checkpoint: Checkpoint | None = None
    edits: Edits = field(default_factory=dict)
    extras: dict[str, Tensor] = field(default_factory=dict)  # tensors that belong to no RWKV

    def default_type(self, name: str) -> DType:
        """A tensor's type where none is asked for: its own, or for a merged matrix the engine's."""
        tensor = self.tensors[name]
        is_merged_matrix = name in self.edits and name.endswith(".weight") and tensor.ndim == 2
        if self.checkpoint and is_merged_matrix:
            return F32 if self.checkpoint.tensors[name].dtype == F32 else F16
        return lossless_type(tensor)


def lossless_type(tensor: Tensor) -> DType:
    """The float type that holds the tensor's values exactly."""
    if tensor.dtype in (F16, BF16) and tensor.scale == 1:
        return tensor.dtype
    return F32


async def open_contents(
    sources: list[Source], options: ConvertOptions, cleanup: ExitStack
) -> Contents:
    """Open the input as whatever it is. `cleanup` closes the files that this opens."""
    kind = await kind_of_files(sources)
    if kind == "model":
        return await _open_model(sources, options, cleanup)
    if kind == "adapter":
        options.refuse(_MODEL_OPTIONS, "an adapter by itself")
        if options.to != "peft":  # the one format that cannot leave the alpha open
            options.refuse(("lora_alpha",), "an adapter by itself")
        return await _open_adapter(sources, options.layout, cleanup)
    options.refuse((*_MODEL_OPTIONS, "lora_alpha"), "a tuned state by itself")
    state = await open_tuned_state(sources, layout=options.layout)
    metadata = defaults_metadata(read_defaults(state.metadata))
    return Contents(sources[0].name, kind, "7", state.tensors, sources, metadata)


async def _open_adapter(sources: list[Source], layout: str | None, cleanup: ExitStack) -> Contents:
    adapter = await open_adapter(sources, layout=layout)
    cleanup.callback(adapter.close)
    lora = as_plain_lora(adapter)
    return Contents(
        name=adapter.name,
        kind="adapter",
        version=lora.version,
        tensors=lora.tensors,
        sources=adapter.sources,
        metadata=defaults_metadata(read_defaults(adapter.metadata)),
        warnings=adapter.warnings,
        alpha=lora.alpha,
    )


async def _open_model(
    sources: list[Source], options: ConvertOptions, cleanup: ExitStack
) -> Contents:
    base = await open_checkpoint(sources, options.layout, options.lora_alpha)
    cleanup.callback(base.close)
    stack = await open_stack(options.lora, base)
    cleanup.callback(stack.close)
    checkpoint = stack.checkpoint  # the base, with any tokens that the adapters add
    adapters = [fitted.adapter for fitted in stack.opened.values()]
    all_sources = checkpoint.sources + [file for adapter in adapters for file in adapter.sources]
    tunes_metadata = [adapter.metadata for adapter in adapters]

    state = own_state(checkpoint, stack.edits)
    if options.state is not None:
        state_sources = await open_sources(options.state)
        all_sources += state_sources
        tuned = await open_tuned_state(state_sources, checkpoint.spec, options.layout)
        tunes_metadata.append(tuned.metadata)
        state = tuned.tensors
    tensors, extras = _merged_tensors(checkpoint, stack.edits, state)

    warnings = checkpoint.warnings_of_files + stack.warnings
    if checkpoint.elsewhere:
        warnings.append(f"Unknown tensors, which are left out: {some_of(checkpoint.elsewhere)}.")

    spec = checkpoint.spec
    padding = spec.vocab - spec.outputs if options.pad_head else checkpoint.head_padding
    if padding:
        tensors["head.weight"] = _with_zero_rows(tensors["head.weight"], padding)
    if padding and options.pad_head:
        warnings.append(
            f"The head is padded with {padding:,} rows of zeros. Their logit is 0, not minus "
            f"infinity, so sample only from the first {spec.outputs:,}."
        )

    metadata = with_chat_format_of(tunes_metadata, checkpoint.metadata)
    return Contents(
        name=checkpoint.name,
        kind="model",
        version=spec.version,
        tensors=tensors,
        sources=all_sources,
        metadata=metadata,
        warnings=warnings,
        checkpoint=replace(checkpoint, metadata=metadata),
        edits=stack.edits,
        extras=extras,
    )


def _merged_tensors(
    checkpoint: Checkpoint, edits: Edits, state: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The model's tensors and its extras, with the edits applied and `state` as its state."""
    tensors = {
        name: edited(tensor, edits.get(name, ()))
        for name, tensor in checkpoint.tensors.items()
        if not name.endswith(STATE_PARTS)
    }
    tensors |= checkpoint.unused
    extras = {
        name: tensor
        for name, tensor in checkpoint.extras.items()
        if not name.startswith(STATE_PREFIX)
    }
    for name, tensor in state.items():
        if name.endswith(".wkv"):  # RWKV-4's sums, for which only a saved model has a name
            extras[name] = tensor
        else:
            tensors[name] = tensor
    return tensors, extras


def _with_zero_rows(matrix: Tensor, count: int) -> Tensor:
    """The matrix with rows of zeros added, in its own type so that the whole keeps that type."""
    columns = matrix.shape[1]
    dtype = matrix.dtype

    async def fetch_zeros(first: int, last: int) -> Bytes:
        if dtype.block == 1:
            return np.zeros(dtype.row_bytes(last - first), np.uint8)
        rows = (last - first) // columns
        return np.zeros(rows * dtype.row_bytes(columns), np.uint8)

    return concatenate([matrix, Tensor((count, columns), dtype, fetch_zeros, matrix.scale)])
