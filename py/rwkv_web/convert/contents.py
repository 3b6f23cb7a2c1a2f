"""What is to be converted, under canonical names: a merged model, an adapter or a tuned state."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from rwkv_web.checkpoint import Checkpoint, kind_of_files, open_checkpoint
from rwkv_web.checkpoint.adapters import Adapter, open_adapter, open_stack, terms_of
from rwkv_web.checkpoint.dialects import blinkdl
from rwkv_web.checkpoint.edits import Edits, edited
from rwkv_web.checkpoint.saved import STATE_PREFIX
from rwkv_web.checkpoint.spec import STATE_PARTS, family_of
from rwkv_web.checkpoint.tuned_states import own_state, read_tuned_state
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.errors import FileError
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import BF16, F16, F32
from rwkv_web.formats.tensor import concatenate
from rwkv_web.notices import some_of
from rwkv_web.sources import Source, open_sources

# An adapter may hold too little of its model for `family_of`.
_MARKS = {"7": r"\.att\.[wavg][012]$", "6": r"\.time_maa_|\.time_decay_w", "5": r"\.time_faaaa$"}


@dataclass
class Contents:
    name: str
    kind: str  # "model", "adapter" or "state"
    version: str
    tensors: dict[str, Tensor]
    sources: list[Source]  # every file that they come from
    warnings: list[str] = field(default_factory=list)
    extras: dict[str, Tensor] = field(default_factory=dict)  # those that belong to no model
    checkpoint: Checkpoint | None = None
    edits: Edits = field(default_factory=dict)

    def natural_type(self, name: str) -> DType:
        """The type that loses nothing or, for a merged matrix, the one that the engine holds."""
        tensor = self.tensors[name]
        if self.checkpoint and name in self.edits and name.endswith(".weight") and tensor.ndim == 2:
            return F32 if self.checkpoint.tensors[name].dtype == F32 else F16
        return exact_type(tensor)


def exact_type(tensor: Tensor) -> DType:
    return tensor.dtype if tensor.dtype in (F16, BF16) and tensor.scale == 1 else F32


async def open_contents(
    sources: list[Source], options: ConvertOptions, files: ExitStack
) -> Contents:
    """`files` closes what this opens."""
    kind = await kind_of_files(sources)
    if kind == "model":
        return await _model(sources, options, files)
    subject = "an adapter" if kind == "adapter" else "a tuned state"
    options.refuse(f"{subject} by itself", "lora", "lora_alpha", "state", "pad_head", "layout")
    if kind == "adapter":
        adapter = await open_adapter(sources)
        files.callback(adapter.close)
        return _adapter(adapter)
    return Contents(sources[0].name, kind, "7", await read_tuned_state(sources), sources)


async def _model(sources: list[Source], options: ConvertOptions, files: ExitStack) -> Contents:
    checkpoint = await open_checkpoint(sources, options.layout, options.lora_alpha)
    files.callback(checkpoint.close)
    stack = await open_stack(options.lora, checkpoint)
    files.callback(stack.close)
    checkpoint = stack.checkpoint
    used = checkpoint.sources + [s for one in stack.opened.values() for s in one.adapter.sources]

    tensors = {name: edited(t, stack.edits.get(name, ())) for name, t in checkpoint.tensors.items()}
    tensors |= checkpoint.unused
    state = own_state(checkpoint, stack.edits)
    if options.state is not None:
        used += (given := await open_sources(options.state))
        state = await read_tuned_state(given, checkpoint.spec)
    tensors = {name: t for name, t in tensors.items() if not name.endswith(STATE_PARTS)}
    extras = {name: t for name, t in checkpoint.extras.items() if not name.startswith(STATE_PREFIX)}
    for name, tensor in state.items():  # RWKV-4's sums keep the name that a saved model gives them
        (extras if name.endswith(".wkv") else tensors)[name] = tensor

    spec, head = checkpoint.spec, tensors["head.weight"]
    padding = spec.vocab - spec.outputs if options.pad_head else checkpoint.head_padding
    if padding:
        tensors["head.weight"] = concatenate([head, _zeros_like(head, padding)])
    warnings = checkpoint.warnings_of_files + stack.warnings
    if checkpoint.elsewhere:
        warnings.append(f"Unknown tensors, which are left out: {some_of(checkpoint.elsewhere)}.")
    if padding and options.pad_head:
        warnings.append(
            f"The head is padded with {padding:,} rows of zeros. Their logit is 0, not minus "
            f"infinity, so sample only from the first {spec.outputs:,}."
        )
    return Contents(
        checkpoint.name, "model", spec.version, tensors, used, warnings,
        extras, checkpoint, stack.edits,
    )  # fmt: skip


def _zeros_like(tensor: Tensor, rows: int) -> Tensor:
    """In the tensor's own type, which then stays that of the whole."""
    columns, dtype = tensor.shape[1], tensor.dtype

    async def fetch(first: int, last: int) -> np.typing.NDArray[np.uint8]:
        if dtype.block == 1:
            return np.zeros(dtype.row_bytes(last - first), np.uint8)
        return np.zeros((last - first) // columns * dtype.row_bytes(columns), np.uint8)

    return Tensor((rows, columns), dtype, fetch, tensor.scale)


def _adapter(adapter: Adapter) -> Contents:
    """Under RWKV-PEFT's names, which leave one alpha, over each pair's rank, to the user."""
    tensors, alpha = {}, adapter.alpha
    if adapter.changes.initial:  # PiSSA, which is then a LoRA of twice the rank
        alpha = max(pair.up.shape[1] for pair in adapter.changes.pairs.values())
    for change in adapter.changes.derived:
        if change.shard is None or not re.match(r"blocks\.|head\.", change.name):
            raise FileError(
                f"What {change.stored:.100} of {adapter.name} does depends on its base, so it "
                "cannot be written as an adapter. Merge it into its model."
            )
        tensors[change.name.removesuffix("weight") + "disha"] = change.shard
    for term in terms_of(adapter, _marked_version(adapter.changes.whole)):
        if term.pair is None:
            assert term.tensor
            tensors[term.name] = term.tensor
            continue
        if term.tensor or not term.name.endswith(".weight"):
            raise FileError(
                f"{adapter.name} adapts {term.name:.100}, which is not a linear layer under "
                "BlinkDL's names, so it cannot be written as an adapter. Merge it into its model."
            )
        pair, module = term.pair, term.name.removesuffix(".weight")
        factor = pair.up.shape[1] / pair.divisor
        if pair.alpha is not None and alpha:
            factor *= pair.alpha / alpha
        tensors |= {f"{module}.lora_A": pair.down, f"{module}.lora_B": pair.up.scaled(factor)}
    tensors = blinkdl.final_bonus(tensors)
    alpha = alpha if adapter.changes.pairs else None
    warnings = [f"The file does not hold alpha: give {alpha:g} when you load it."] if alpha else []
    version = _marked_version(tensors) or family_of(tensors)
    return Contents(
        adapter.name, "adapter", version, tensors, adapter.sources, adapter.warnings + warnings
    )


def _marked_version(tensors: Mapping[str, Tensor]) -> str | None:
    for version, mark in _MARKS.items():
        if any(re.search(mark, name) for name in tensors):
            return version
    return None
