"""Loading a model as the flags that several commands share describe it."""

import argparse

from rwkv_web.backends.base import Progress
from rwkv_web.engine import Engine, load


async def load_with_flags(
    model: object, arguments: argparse.Namespace, progress: Progress | None
) -> Engine:
    """Load `model` with the back end, quantisation, adapters, state and tokenizer given."""
    return await load(
        model,
        backend=arguments.backend,
        quant=arguments.quant or "none",
        lora=arguments.lora,
        lora_alpha=arguments.lora_alpha,
        state=arguments.state,
        tokenizer=arguments.tokenizer,
        layout=arguments.layout,
        cache=not arguments.no_cache,
        on_progress=progress,
    )
