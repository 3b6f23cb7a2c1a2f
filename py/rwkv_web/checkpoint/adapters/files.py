"""Opens an adapter as RWKV-LM-LoRA, RWKV-PEFT, peft or web-rwkv wrote it. No base is needed."""

import hashlib
from dataclasses import dataclass, field, replace

from rwkv_web.checkpoint import kinds
from rwkv_web.checkpoint.adapters import peft, pissa
from rwkv_web.checkpoint.adapters.changes import Changes, changes_in, sort_tensors
from rwkv_web.checkpoint.checkpoint import Checkpoint, unused_files_warnings
from rwkv_web.checkpoint.dialects.layouts import is_web_rwkv, read_layout
from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.checkpoint.spec import STATE, V7_FACTORS
from rwkv_web.errors import FileError, Option
from rwkv_web.formats import Container, Tensor, open_container
from rwkv_web.formats.folders import read_json, unused_weight_files
from rwkv_web.formats.sniff import read_text_head
from rwkv_web.sources import DownloadOptions, Source, open_sources

SLICE_BYTES = 8 << 20
CONFIG_BYTES = 1 << 20  # a larger file is not searched for peft's keys

_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # in order of preference
# How the names end of the tensors that web-rwkv's converter transposes and does not rename.
_TRANSPOSED_BY_WEB_RWKV = (STATE, *(f".att.{factor}" for factor in V7_FACTORS))


@dataclass(eq=False)
class Adapter:
    """An opened adapter. Its files stay open until `close`."""

    name: str
    container: str
    changes: Changes = field(repr=False)
    alpha: float | None  # from its config, or beside its pairs
    digest: str  # of every byte of the weights, and of the config
    files: list[Source] = field(repr=False)  # those that it is made of
    sources: list[Source] = field(repr=False)  # and those that came with them
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict, repr=False)
    # Whether to try web-rwkv's layout first, if it has no pairs whose names would show that.
    prefers_web_rwkv: bool = False

    @property
    def needs_alpha(self) -> bool:
        """Whether it has pairs whose alpha its files do not give."""
        pairs = self.changes.pairs.values()
        return self.alpha is None and any(pair.alpha is None for pair in pairs)

    def close(self) -> None:
        for source in self.sources:
            source.close()


async def open_adapter(
    what: object, downloads: DownloadOptions | None = None, layout: str | None = None
) -> Adapter:
    """Open a path, folder, URL, bytes or Blob, or a list of them. `layout` is the option."""
    layout = read_layout(layout)
    sources = await open_sources(what, downloads)
    try:
        return await _open(sources, layout)
    except BaseException:
        for source in sources:
            source.close()
        raise


async def unmerged_adapter(base: Checkpoint) -> Adapter:
    """The adapter inside a model's own file. The model keeps the files open."""
    json_files = [source for source in base.sources if source.name.lower().endswith(".json")]
    config_file = await _find_config(json_files)
    config = await _read_config(config_file, base.name)
    # The matrices beside a PiSSA's pairs have lost their principal part already.
    changes = sort_tensors(base.unmerged, replace(config, pissa=False), base.name)
    files = [config_file] if config_file else []
    digest = hashlib.sha256(config.identity.encode())
    for name, tensor in base.unmerged.items():
        digest.update(name.encode(errors="replace") + (await tensor.read()).tobytes())

    start_file = None
    if base.sources and _may_be_pissa(changes, config_file):
        start_file = _named(base.sources, kinds.PISSA_FILE)
        start_file = start_file or await _open_pissa_file(base.sources[0], base.sources)
    if start_file is not None:
        initial = await pissa.read_initial_pairs(start_file)
        if await pissa.are_from_one_run(changes.pairs, initial):
            changes = replace(changes, initial=initial)
            files.append(start_file)
            digest.update((await _digest([start_file], config)).encode())
    if changes.initial:
        for name in changes.pairs:
            if name not in base.tensors:
                raise FileError(
                    f"{base.name} comes with PiSSA's {name:.100} as it started, under names that "
                    "RWKV-PEFT does not write. Open the base, with the trained pairs as ",
                    Option("lora"),
                    ".",
                )
        changes = await pissa.with_initial_subtracted(changes, base.tensors, base.name)
    return Adapter(base.name, base.container, changes, config.alpha, digest.hexdigest(), files, [])


async def _open(sources: list[Source], layout: str | None) -> Adapter:
    """The adapter in `sources`. Any other file that this opens is added to that list."""
    given_start = _named(sources, kinds.PISSA_FILE) if len(sources) > 1 else None
    # A trainer's folder also holds its optimiser and its arguments, in the same formats.
    peft_files = [file for name in _PEFT_WEIGHTS for file in sources if file.name.lower() == name]
    candidates = peft_files[:1] or [source for source in sources if source is not given_start]
    container = await open_container(candidates)
    others = [source for source in sources if source not in container.files]
    sources[:] = container.files + others
    trained_file = _trained_file(container)
    name = trained_file.name

    config_file = await _find_config(others)
    if config_file is None and peft_files:
        config_file = await peft_files[0].sibling(peft.NAME)
        if config_file is not None:
            sources.append(config_file)
    config = await _read_config(config_file, name)
    container, stored_alpha = await _split_alpha(container)
    if config.alpha is None:
        config = replace(config, alpha=stored_alpha)
    changes = changes_in(container, config)

    files = list(container.files)
    warnings = []
    start_file = given_start
    if start_file is None and _may_be_pissa(changes, config_file):
        start_file = await _open_pissa_file(trained_file, sources)
    if start_file is not None:
        initial = await pissa.read_initial_pairs(start_file)
        is_same_run = await pissa.are_from_one_run(changes.pairs, initial)
        if is_same_run or given_start:
            changes = replace(changes, initial=changes.initial | initial)
            files.append(start_file)
        if not is_same_run:
            warnings.append(_other_run_warning(start_file.name, name, given_start is not None))
    if changes.initial:
        if config.pissa:
            raise FileError(f"{name} is peft's PiSSA, which has no second file. Leave that out.")
        changes = await pissa.with_initial_subtracted(changes, changes.whole, name)
    if not changes.pairs and kinds.kind_of(container.tensors) == "state":
        raise FileError(
            f"{name} is a tuned state, not a LoRA adapter. Give it as ", Option("state"), "."
        )

    unread = [source for source in others if source not in (*peft_files, given_start)]
    return Adapter(
        name=name,
        container=container.format,
        changes=changes,
        alpha=config.alpha,
        digest=await _digest(files, config),
        files=[*files, config_file] if config_file else files,
        sources=sources,
        warnings=warnings + unused_files_warnings(name, unused_weight_files(unread, container)),
        metadata=container.metadata,
        prefers_web_rwkv=_prefers_web_rwkv(container, changes, layout, name),
    )


def _named(sources: list[Source], name: str) -> Source | None:
    return next((source for source in sources if source.name.lower() == name), None)


def _may_be_pissa(changes: Changes, config_file: Source | None) -> bool:
    """Whether it could be RWKV-PEFT's PiSSA, still without its starting pairs."""
    return bool(changes.pairs) and not changes.initial and config_file is None


async def _open_pissa_file(beside: Source, open_files: list[Source]) -> Source | None:
    """PiSSA's file of starting pairs, if it lies beside this one. It joins `open_files`."""
    file = await pissa.find_initial_file(beside)
    if file is not None:
        open_files.append(file)
    return file


def _other_run_warning(start: str, adapter: str, was_given: bool) -> str:
    if was_given:
        return (
            f"The {start} with {adapter} seems to be from another run. Leave it out if {adapter} "
            "is a plain LoRA."
        )
    return (
        f"The {start} beside {adapter} is from another run, so {adapter} is read as a plain LoRA."
    )


def _prefers_web_rwkv(
    container: Container, changes: Changes, layout: str | None, name: str
) -> bool:
    """Whether to try web-rwkv's layout first. Where both would fit, this must be known."""
    fits_both_ways = any(
        stored.endswith(_TRANSPOSED_BY_WEB_RWKV) and _is_square(tensor)
        for stored, tensor in changes.whole.items()
    )
    if fits_both_ways and not changes.pairs:
        doubt = "which way round its square matrices are"
        return is_web_rwkv(container, changes.whole.values(), layout, doubt)
    return name.lower().endswith(".st")


def _is_square(tensor: Tensor) -> bool:
    return tensor.ndim >= 2 and tensor.shape[-1] == tensor.shape[-2]


async def _split_alpha(container: Container) -> tuple[Container, float | None]:
    """The container without the tensor that holds alpha, and that alpha if it has one."""
    tensors = dict(container.tensors)
    tensor = tensors.pop(kinds.ALPHA, None)
    if tensor is None:
        return container, None
    alpha = None
    if tensor.size == 1 and tensor.dtype.decoder is not None:
        alpha = (await tensor.floats()).item()
    if not is_factor(alpha):
        raise FileError(f"In {container.name}, {kinds.ALPHA} is not a usable number.")
    return replace(container, tensors=tensors), float(f"{alpha:.7g}")  # as before it became f32


def _trained_file(container: Container) -> Source:
    """The file with the trained pairs. PiSSA's two may come in either order, under any names."""
    first_tensor = next(iter(container.tensors), "")
    return container.files[-1] if ".init_lora_" in first_tensor else container.files[0]


async def _find_config(sources: list[Source]) -> Source | None:
    named = _named(sources, peft.NAME)
    if named is not None:
        return named
    for source in sources:  # a Blob has no name, and a second download gets another
        if source.size > CONFIG_BYTES or source.name.lower().endswith(".md"):
            continue
        text = await read_text_head(source, CONFIG_BYTES)
        if b'"peft_type"' in text or (b'"lora_alpha"' in text and "config" in source.name):
            return source
    return None


async def _read_config(config_file: Source | None, adapter_name: str) -> peft.Config:
    if config_file is None:
        return peft.Config()
    return peft.read_config(await read_json(config_file), adapter_name)


async def _digest(files: list[Source], config: peft.Config) -> str:
    """A hash of every byte: two adapters may differ in a few rows and nowhere else."""
    digest = hashlib.sha256(config.identity.encode())
    for file in files:
        for start in range(0, file.size, SLICE_BYTES):
            digest.update((await file.read(start, min(SLICE_BYTES, file.size - start))).data)
    return digest.hexdigest()
