"""From files to a checked, canonical checkpoint, reading little more than the headers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rwkv_web.checkpoint import dialects, saved
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.companions import find_config, find_vocabulary
from rwkv_web.checkpoint.dialects import blinkdl, fla, llamacpp
from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.checkpoint.leftovers import refuse_trained_elsewhere, sort_leftovers
from rwkv_web.checkpoint.marks import PISSA_FILE, Kind, kind_of
from rwkv_web.checkpoint.padding import true_rows
from rwkv_web.checkpoint.refusals import refuse_other_models
from rwkv_web.checkpoint.spec import UNUSED, conform
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats import Container, open_container
from rwkv_web.formats.files import passed_over
from rwkv_web.sources import DownloadOptions, Source, open_sources

_LAYOUT_KEYS = (saved.KEY, dialects.LAYOUT_KEY)
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "rwkv6.block_count", "rwkv7.block_count")


async def open_checkpoint(
    what: object,
    layout: str | None = None,
    lora_alpha: object = None,
    downloads: DownloadOptions | None = None,
) -> Checkpoint:
    """Open a path, folder, URL, bytes or Blob, or a list of them.

    `layout` is "canonical" or "web-rwkv". It settles only what the file cannot: whether an
    RWKV-7's low-rank factors, if all square, are transposed, and what RWKV-5.1's `time_first` is.
    `lora_alpha` is for the pairs that a trainer left unmerged in the file.
    """
    if isinstance(what, Checkpoint):
        return what
    layout = layout.lower() if isinstance(layout, str) else layout
    if layout is not None and layout not in dialects.LAYOUTS:
        raise OptionError(f"layout must be {' or '.join(dialects.LAYOUTS)}, not {layout!r:.60}.")
    if lora_alpha is not None and not is_factor(lora_alpha):
        raise OptionError(f"`lora_alpha` is a number, not {lora_alpha!r:.40}.")
    sources = await open_sources(what, downloads)
    try:
        starts = [source for source in sources if source.name.lower() == PISSA_FILE]
        container = await open_container([s for s in sources if s not in starts] or sources)
        others = [source for source in sources if source not in container.files]
        sources = container.files + others
        checkpoint = await checkpoint_from(container, await find_config(others), layout)
        checkpoint.vocabulary_file = checkpoint.vocabulary_file or await find_vocabulary(others)
        checkpoint.passed_over = passed_over([s for s in others if s not in starts], container)
        if lora_alpha is not None and not checkpoint.unmerged:
            raise OptionError(
                f"`lora_alpha` is for a model that holds unmerged LoRA pairs, and "
                f"{checkpoint.name} has none. An adapter's own alpha comes after the `lora` "
                "file that it belongs to."
            )
        checkpoint.lora_alpha = float(lora_alpha) if is_factor(lora_alpha) else None
    except BaseException:
        for source in sources:
            source.close()
        raise
    checkpoint.sources = sources
    return checkpoint


async def kind_of_files(sources: Sequence[Source]) -> Kind:
    """Whether to open them as a model, as an adapter or as a tuned state."""
    names = [source.name.lower() for source in sources]
    if any(name.startswith("adapter_model.") for name in names):
        return "adapter"
    weights = [s for s, name in zip(sources, names, strict=True) if name != PISSA_FILE]
    container = await open_container(weights or sources)
    for file in container.files:
        if file not in sources:
            file.close()
    return kind_of(container.tensors)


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

    def is_weight(stored: str) -> bool:
        return stored in container.tensors and stored not in extras

    refuse_trained_elsewhere(container, is_weight)
    unmerged, unknown = await sort_leftovers(extras, is_weight, file)
    outputs = await true_rows(tensors["head.weight"])
    tensors["head.weight"] = tensors["head.weight"][:outputs]
    return Checkpoint(
        name=file,
        container=container.format,
        dialect=dialect.name,
        spec=replace(spec, outputs=outputs),
        tensors=tensors,
        extras=unknown,
        unmerged=unmerged,
        elsewhere=container.elsewhere,
        # Whoever copies the metadata to another file must not pass on this file's layout.
        metadata={k: v for k, v in container.metadata.items() if k not in _LAYOUT_KEYS},
        vocabulary_file=vocabulary,
        file_bytes=sum(source.size for source in container.files),
        sources=list(container.files),
        read_vocabulary=llamacpp.vocabulary_reader(fields),
        unused=unused,
        head_padding=spec.outputs - outputs,
    )
