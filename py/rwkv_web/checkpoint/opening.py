"""From files to a checked, canonical checkpoint, reading little more than the headers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rwkv_web.checkpoint import dialects, saved
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.companions import find_config, find_vocabulary
from rwkv_web.checkpoint.dialects import blinkdl, fla, llamacpp
from rwkv_web.checkpoint.padding import true_rows
from rwkv_web.checkpoint.refusals import refuse_other_models
from rwkv_web.checkpoint.spec import UNUSED, conform
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats import Container, open_container
from rwkv_web.sources import open_sources

_LAYOUT_KEYS = (saved.KEY, dialects.LAYOUT_KEY)
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "rwkv6.block_count", "rwkv7.block_count")


async def open_checkpoint(what: object, layout: str | None = None) -> Checkpoint:
    """Open a path, folder, URL, bytes or Blob, or a list of them.

    `layout` is "canonical" or "web-rwkv". It settles only what the file cannot: whether an
    RWKV-7's low-rank factors, if all square, are transposed, and what RWKV-5.1's `time_first` is.
    """
    layout = layout.lower() if isinstance(layout, str) else layout
    if layout is not None and layout not in dialects.LAYOUTS:
        raise OptionError(f"layout must be {' or '.join(dialects.LAYOUTS)}, not {layout!r:.60}.")
    sources = await open_sources(what)
    try:
        container = await open_container(sources)
        others = [source for source in sources if source not in container.files]
        sources = container.files + others
        checkpoint = await checkpoint_from(container, await find_config(others), layout)
        checkpoint.vocabulary_file = checkpoint.vocabulary_file or await find_vocabulary(others)
    except BaseException:
        for source in sources:
            source.close()
        raise
    checkpoint.sources = sources
    return checkpoint


async def checkpoint_from(
    container: Container, config: Mapping[str, Any], layout: str | None = None
) -> Checkpoint:
    """`config` is the `config.json` that came with the container, or empty."""
    file, fields = container.name, container.fields
    container = replace(container, tensors=blinkdl.without_wrapping(container.tensors, file))
    refuse_other_models(container, config)
    if saved.KEY in container.metadata:
        container, vocabulary = saved.unpack(container)
        dialect = dialects.Dialect(saved.DIALECT)
    else:
        dialect, vocabulary = dialects.detect(container, layout), None

    def label(name: str) -> str:
        stored = dialect.stored_name(name)
        return name if stored == name else f"{stored} ({name})"

    tensors = blinkdl.final_bonus(dialect.to_canonical(container.tensors, file))
    if dialect.name == "fla":
        tensors = fla.stack_tts_tables(tensors, file)
    # A GGUF's are stand-ins of another width.
    unused = {n: t for n, t in tensors.items() if n in UNUSED and container.format != "gguf"}
    spec, tensors, extras = conform(tensors, file, label)
    for key in _LAYER_COUNTS:
        stated = fields.get(key, config.get(key))
        if isinstance(stated, int) and stated > spec.layers:
            raise FileError(
                f"{file} should have {stated} layers, but the tensors of blocks.{spec.layers} are "
                "missing. It may be one shard of several: open the whole model."
            )
    if isinstance(period := fields.get("rwkv6.rescale_every_n_layers"), int):
        tensors = llamacpp.rescaled(tensors, period)

    outputs = await true_rows(tensors["head.weight"])
    tensors["head.weight"] = tensors["head.weight"][:outputs]
    return Checkpoint(
        name=file,
        container=container.format,
        dialect=dialect.name,
        spec=replace(spec, outputs=outputs),
        tensors=tensors,
        extras=extras,
        # Whoever copies the metadata to another file must not pass on this file's layout.
        metadata={k: v for k, v in container.metadata.items() if k not in _LAYOUT_KEYS},
        vocabulary_file=vocabulary,
        file_bytes=sum(source.size for source in container.files),
        sources=list(container.files),
        read_vocabulary=llamacpp.vocabulary_reader(fields),
        unused=unused,
        head_padding=spec.outputs - outputs,
    )
