"""Opens files as a checked, canonical checkpoint, reading little more than their headers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rwkv_web.checkpoint import dialects, saved
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.companions import find_config, find_vocabulary
from rwkv_web.checkpoint.defaults import DEFAULTS_KEY, defaults_metadata
from rwkv_web.checkpoint.dialects import Dialect, blinkdl, fla, llamacpp, rwkv_rs
from rwkv_web.checkpoint.dialects.layouts import read_layout
from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.checkpoint.kinds import PISSA_FILE, Kind, kind_of
from rwkv_web.checkpoint.leftovers import refuse_trained_elsewhere, sort_leftovers
from rwkv_web.checkpoint.padding import unpadded_rows
from rwkv_web.checkpoint.refusals import refuse_other_models
from rwkv_web.checkpoint.spec import SHARD_ADVICE, UNUSED, Spec, conform
from rwkv_web.checkpoint.wrappers import unwrap
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.folders import unused_weight_files
from rwkv_web.sources import DownloadOptions, Source, open_sources

# Metadata that describes one file's layout, and so must not be copied to another file.
_LAYOUT_KEYS = (saved.KEY, dialects.LAYOUT_KEY)
# Where a config or a header states the number of layers.
_LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "rwkv6.block_count", "rwkv7.block_count")
# This format has no shards, and no table of contents that would show where it should end.
_RWKVCPP_ADVICE = "If its download was cut off, download it again."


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
    layout = read_layout(layout)
    alpha = _read_lora_alpha(lora_alpha)
    sources = await open_sources(what, downloads)
    try:
        container = await open_container(_without_pissa_file(sources))
        others = [source for source in sources if source not in container.files]
        sources = container.files + others
        checkpoint = await checkpoint_from(container, await find_config(others), layout)
        if alpha is not None and not checkpoint.unmerged:
            raise _needless_alpha(checkpoint.name)
        other_weights = [source for source in others if source.name.lower() != PISSA_FILE]
        return replace(
            checkpoint,
            sources=sources,
            weight_files=container.files,
            vocabulary_file=checkpoint.vocabulary_file or await find_vocabulary(others),
            unused_files=unused_weight_files(other_weights, container),
            lora_alpha=alpha,
        )
    except BaseException:
        for source in sources:
            source.close()
        raise


async def kind_of_files(sources: Sequence[Source]) -> Kind:
    """Whether to open the files as a model, as an adapter or as a tuned state."""
    if any(source.name.lower().startswith("adapter_model.") for source in sources):
        return "adapter"
    container = await open_container(_without_pissa_file(sources))
    for file in container.files:
        if file not in sources:
            file.close()
    return kind_of(container.tensors)


async def checkpoint_from(
    container: Container, config: Mapping[str, Any], layout: str | None = None
) -> Checkpoint:
    """The model in a container. `config` is the `config.json` that came with it, or empty."""
    file = container.name
    container = replace(container, tensors=unwrap(container.tensors, file))
    refuse_other_models(container, config)
    if saved.KEY in container.metadata:
        container, vocabulary_file = saved.unpack(container)
        dialect = Dialect(saved.DIALECT)
    else:
        vocabulary_file = None
        # web-rwkv's converter writes no config, so a file with one has not been through it.
        dialect = dialects.detect(container, layout or ("canonical" if config else None))

    canonical = _canonical_tensors(container, dialect)
    advice = _RWKVCPP_ADVICE if container.format == "rwkv.cpp" else SHARD_ADVICE
    spec, tensors, leftovers = conform(canonical, file, dialect.label, advice)
    _check_layer_count(spec, {**config, **container.fields}, file, advice)
    model_names = container.tensors.keys() - leftovers.keys()
    refuse_trained_elsewhere(container, model_names)
    unmerged, extras = await sort_leftovers(leftovers, model_names, file)

    rescale_period = container.fields.get("rwkv6.rescale_every_n_layers")
    if isinstance(rescale_period, int):
        tensors = llamacpp.rescaled(tensors, rescale_period)
    outputs = await unpadded_rows(tensors["head.weight"])
    tensors["head.weight"] = tensors["head.weight"][:outputs]
    unused = {}
    if container.format != "gguf":  # a GGUF's are stand-ins of another width
        unused = {name: tensor for name, tensor in canonical.items() if name in UNUSED}
    return Checkpoint(
        name=file,
        container=container.format,
        dialect=dialect.name,
        spec=replace(spec, outputs=outputs),
        tensors=tensors,
        extras=extras,
        unmerged=unmerged,
        elsewhere=container.elsewhere,
        metadata=_model_metadata(container, dialect),
        vocabulary_file=vocabulary_file,
        file_bytes=sum(source.size for source in container.files),
        sources=list(container.files),
        read_vocabulary=llamacpp.vocabulary_reader(container.fields),
        unused=unused,
        head_padding=spec.outputs - outputs,
        layout=layout,
    )


def _read_lora_alpha(option: object) -> float | None:
    if option is None:
        return None
    if not is_factor(option):
        raise OptionError(Option("lora_alpha"), f" is a number, not {option!r:.40}.")
    return float(option)


def _needless_alpha(file: str) -> OptionError:
    return OptionError(
        Option("lora_alpha"),
        f" is for a model that holds unmerged LoRA pairs, and {file} has none. An adapter's own "
        "alpha comes after the ",
        Option("lora"),
        " file that it belongs to.",
    )


def _without_pissa_file(sources: Sequence[Source]) -> Sequence[Source]:
    """The files that may hold the weights. PiSSA's starting factors do only if they are alone."""
    return [source for source in sources if source.name.lower() != PISSA_FILE] or sources


def _canonical_tensors(container: Container, dialect: Dialect) -> dict[str, Tensor]:
    tensors = blinkdl.final_bonus(dialect.to_canonical(container.tensors, container.name))
    if dialect.name == fla.NAME:
        return fla.stack_tts_tables(tensors, container.name)
    return tensors


def _check_layer_count(spec: Spec, stated: Mapping[str, Any], file: str, advice: str) -> None:
    """Refuses a model that lacks its last layers, which its tensors alone cannot show."""
    for key in _LAYER_COUNT_KEYS:
        count = stated.get(key)
        if isinstance(count, int) and count > spec.layers:
            raise FileError(
                f"{file} should have {count} layers, but the tensors of blocks.{spec.layers} are "
                f"missing. {advice}",
                reason="missing-tensor",
                file=file,
                tensor=f"blocks.{spec.layers}",
            )


def _model_metadata(container: Container, dialect: Dialect) -> dict[str, str]:
    """The metadata that goes with the model into whatever file it is saved as."""
    metadata = {key: value for key, value in container.metadata.items() if key not in _LAYOUT_KEYS}
    if dialect.name == rwkv_rs.NAME and DEFAULTS_KEY not in metadata:
        metadata |= defaults_metadata({"template": rwkv_rs.TEMPLATE})
    return metadata
