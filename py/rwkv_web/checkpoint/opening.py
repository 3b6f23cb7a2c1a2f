"""Opens a checkpoint."""

from rwkv_web.checkpoint.checkpoint import Checkpoint, checkpoint_of
from rwkv_web.formats import open_container
from rwkv_web.sources import open_sources


async def open_checkpoint(what: object, layout: str | None = None) -> Checkpoint:
    sources = await open_sources(what)
    container = await open_container(sources)
    checkpoint = checkpoint_of(container.tensors, container.name)
    checkpoint.container, checkpoint.sources = container.format, sources
    checkpoint.metadata = container.metadata
    return checkpoint
