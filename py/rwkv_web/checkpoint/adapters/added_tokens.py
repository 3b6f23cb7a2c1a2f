"""Adapters that add tokens, by replacing the embedding and the head with longer ones."""

from collections.abc import Mapping
from dataclasses import replace

from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.padding import unpadded_rows
from rwkv_web.checkpoint.spec import conform
from rwkv_web.errors import FileError
from rwkv_web.formats.dtypes import BF16, F16, F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.tensor import Tensor, concatenate

# How the names of the tables with a row for each token end. RWKV-7a's `s_emb.weight` is one.
TOKEN_TABLES = ("emb.weight", "head.weight")


async def with_added_tokens(base: Checkpoint, whole: Mapping[str, Tensor], file: str) -> Checkpoint:
    """`base` with the further rows of an adapter's whole tables, or itself if there are none.

    The new rows have no counterpart to be blended with, so they are whole at any strength.
    """
    longer = {}
    for name, table in whole.items():
        if name.endswith(TOKEN_TABLES) and name in base.tensors:
            extended = await _extended_table(name, base.tensors[name], table)
            if extended is not None:
                longer[name] = extended
    if not longer:
        return base
    try:
        spec, tensors, _ = conform(base.tensors | longer, file)
    except FileError:
        raise FileError(
            f"{file} fits another shape of model: it adds tokens to {next(iter(longer))}, but not "
            "to every table that reads them. Use an adapter that was trained on this model.",
            reason="wrong-model",
            file=file,
        ) from None

    stored_head_rows = base.spec.outputs + base.head_padding
    if stored_head_rows == base.spec.vocab and "head.weight" in longer:
        stored_head_rows = spec.vocab  # a head as long as the embedding stays so
    return replace(
        base,
        spec=spec,
        tensors=tensors,
        head_padding=max(stored_head_rows - spec.outputs, 0),
        former_rows={*base.former_rows, base.spec.vocab, base.spec.outputs},
    )


async def _extended_table(name: str, own: Tensor, adapters: Tensor) -> Tensor | None:
    """The base's `own` table with the rows that the adapter's has beyond it, if it has any."""
    if adapters.shape[1:] != own.shape[1:] or adapters.dtype.decoder is None:
        return None
    own_rows = own.shape[0]
    rows = adapters.shape[0]
    if name == "head.weight" and rows > own_rows:
        rows = await unpadded_rows(adapters)
    if rows <= own_rows:
        return None
    added = adapters[own_rows:rows]
    if own.dtype in (F32, F16, BF16):  # which then stays the type of the whole
        added = encoded(added, own.dtype, name)
    return concatenate([own, added])
