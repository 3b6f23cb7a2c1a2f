"""Adapters that add tokens, by replacing the embedding and the head with longer ones."""

from collections.abc import Iterable
from dataclasses import replace

from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.padding import true_rows
from rwkv_web.checkpoint.spec import conform
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import BF16, F16, F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.tensor import Tensor, concatenate

BY_TOKEN = ("emb.weight", "head.weight")  # as endings, which takes in RWKV-7a's `s_emb.weight`


async def grown(base: Checkpoint, whole: Iterable[tuple[str, Tensor]], file: str) -> Checkpoint:
    """`base` with the further rows of an adapter's tables, or itself if there are none.

    The new rows have no counterpart to be blended with, so they are whole at any strength.
    """
    longer = {}
    for name, tensor in whole:
        own = base.tensors.get(name)
        if not own or not name.endswith(BY_TOKEN) or tensor.shape[1:] != own.shape[1:]:
            continue
        rows = tensor.shape[0]
        if name == "head.weight" and rows > own.shape[0] and tensor.dtype.decoder:
            rows = await true_rows(tensor)
        if rows > own.shape[0] and tensor.dtype.decoder:
            further = tensor[own.shape[0] : rows]
            if own.dtype in (F32, F16, BF16):  # which then stays the type of the whole
                further = encoded(further, own.dtype, name)
            longer[name] = concatenate([own, further])
    if not longer:
        return base
    try:
        spec, tensors, _ = conform(base.tensors | longer, file)
    except FileError:
        raise FileError(
            f"{file} fits another shape of model: it adds tokens to {next(iter(longer))}, but not "
            "to every table that reads them. Use an adapter that was trained on this model."
        ) from None
    padding = max(base.spec.outputs + base.head_padding - spec.outputs, 0)
    if base.spec.outputs + base.head_padding == base.spec.vocab and "head.weight" in longer:
        padding = spec.vocab - spec.outputs
    former = {*base.former_rows, base.spec.vocab, base.spec.outputs}
    return replace(base, spec=spec, tensors=tensors, head_padding=padding, former_rows=former)
