"""The converter: containers and dialects run backwards.

This file is all of it that `import rwkv_web` loads.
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
        to, dtype, quant, lora, state, tokenizer, layout, pad_head, write_tokenizer, hf, lora_alpha
    )
    progress = checked_progress(on_progress)
    async with open_job(model, output, options, overwrite) as job:
        return await job.run(progress)
