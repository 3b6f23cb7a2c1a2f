"""The converter, which writes a model, an adapter or a tuned state in another format.

    input → `contents` → one of `targets` → `plan` → `writer` → files

`job` runs that on a file system, and `steps` for the page. `import rwkv_web` loads only this file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rwkv_web.convert.plan import Conversion


async def convert(
    model: object,
    output: str | os.PathLike[str] | None = None,
    *,
    to: str | None = None,
    dtype: str | None = None,
    quant: object = None,
    lora: Sequence[Mapping[str, object]] | None = None,
    lora_alpha: float | None = None,
    state: object = None,
    tokenizer: object = None,
    layout: str | None = None,
    pad_head: bool = False,
    write_tokenizer: bool = False,
    hf: bool = False,
    overwrite: bool = False,
    on_progress: Callable[[str, int, int], object] | None = None,
) -> Conversion:
    """Write a model, an adapter or a tuned state in another format. See `docs/converting.md`.

    `model` is what `load` takes, or a name from the catalogue. The files appear only once they
    have been read back.
    """
    from rwkv_web.backends.base import checked_progress
    from rwkv_web.convert.job import open_job
    from rwkv_web.convert.options import ConvertOptions

    options = ConvertOptions(
        to=to,
        dtype=dtype,
        quant=quant,
        lora=lora,
        lora_alpha=lora_alpha,
        state=state,
        tokenizer=tokenizer,
        layout=layout,
        pad_head=pad_head,
        write_tokenizer=write_tokenizer,
        hf=hf,
    )
    progress = checked_progress(on_progress)
    async with open_job(model, output, options, overwrite) as job:
        return await job.run(progress)
