"""Opens an adapter as RWKV-LM-LoRA, RWKV-PEFT, peft or web-rwkv wrote it. No base is needed."""

import hashlib
from dataclasses import dataclass, field, replace

from rwkv_web.checkpoint import marks
from rwkv_web.checkpoint.adapters import peft, pissa
from rwkv_web.checkpoint.adapters.sorting import Changes, changes_in, sort_out
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import is_factor
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, open_container
from rwkv_web.formats.files import passed_over, read_json, start_of
from rwkv_web.notices import some_of
from rwkv_web.sources import DownloadOptions, Source, open_sources

SLICE_BYTES = 8 << 20
CONFIG_BYTES = 1 << 20  # a larger file is not searched for peft's keys

_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(eq=False)
class Adapter:
    """Files stay open until `close`."""

    name: str
    container: str
    changes: Changes = field(repr=False)
    alpha: float | None  # from its config, or beside its pairs
    digest: str  # of every byte of the weights, and of the config
    files: list[Source] = field(repr=False)  # those that it is made of
    sources: list[Source] = field(repr=False)  # and those that came with them
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict, repr=False)

    def close(self) -> None:
        for source in self.sources:
            source.close()


async def open_adapter(what: object, downloads: DownloadOptions | None = None) -> Adapter:
    """Open a path, folder, URL, bytes or Blob, or a list of them."""
    sources = await open_sources(what, downloads)
    try:
        return await _open(sources)
    except BaseException:
        for source in sources:
            source.close()
        raise


async def unmerged_adapter(base: Checkpoint) -> Adapter:
    """The one in a model's own file, which keeps the files open."""
    found = await _find_config([s for s in base.sources if s.name.lower().endswith(".json")])
    config = peft.read_config(await read_json(found) if found else {}, base.name)
    # The matrices beside a PiSSA's pairs have lost their principal part already.
    changes = sort_out(base.unmerged, config.without_pissa(), base.name)
    files = [found] if found else []
    digest = hashlib.sha256(config.identity.encode())
    for name, tensor in base.unmerged.items():
        digest.update(name.encode(errors="replace") + (await tensor.read()).tobytes())

    if changes.pairs and not changes.initial and not found and (start := await _own_start(base)):
        initial = await pissa.read_start(start)
        if await pissa.of_one_run(changes.pairs, initial):
            changes.initial = initial
            files.append(start)
            digest.update((await _digest([start], config)).encode())
    if changes.initial:
        if unknown := next((name for name in changes.pairs if name not in base.tensors), None):
            raise FileError(
                f"{base.name} comes with PiSSA's {unknown:.100} as it started, under names that "
                "RWKV-PEFT does not write. Open the base, with the trained pairs as `lora`."
            )
        await pissa.join(changes, base.tensors, base.name)
    return Adapter(base.name, base.container, changes, config.alpha, digest.hexdigest(), files, [])


async def _own_start(base: Checkpoint) -> Source | None:
    start = next((s for s in base.sources if s.name.lower() == marks.PISSA_FILE), None)
    if not start and base.sources and (start := await pissa.start_beside(base.sources[0])):
        base.sources.append(start)
    return start


async def _open(sources: list[Source]) -> Adapter:
    """Adds to `sources` whatever else it opens."""
    starts = [s for s in sources if s.name.lower() == marks.PISSA_FILE and len(sources) > 1]
    # A trainer's folder also holds its optimiser and its arguments, in the same formats.
    usual = [s for name in _PEFT_WEIGHTS for s in sources if s.name.lower() == name]
    container = await open_container(usual[:1] or [s for s in sources if s not in starts[:1]])
    others = [source for source in sources if source not in container.files]
    sources[:] = container.files + others
    found = await _find_config(others)
    if not found and usual and (found := await usual[0].sibling(peft.NAME)):
        sources.append(found)
    file = _trained_file(container)
    config = peft.read_config(await read_json(found) if found else {}, file.name)
    if (alpha := await _take_alpha(container)) is not None and config.alpha is None:
        config = replace(config, alpha=alpha)
    changes, files, warnings = changes_in(container, config), list(container.files), []

    start = starts[0] if starts else None
    if changes.pairs and not (start or changes.initial or found):
        start = await pissa.start_beside(file)
        sources += [start] if start else []
    if start:
        initial = await pissa.read_start(start)
        alike = await pissa.of_one_run(changes.pairs, initial)
        if alike or starts:
            changes.initial |= initial
            files.append(start)
        if not alike:
            warnings.append(
                f"The {start.name} with {file.name} seems to be from another run. Leave it out if "
                f"{file.name} is a plain LoRA."
                if starts
                else f"The {start.name} beside {file.name} is from another run, so {file.name} is "
                "read as a plain LoRA."
            )
    if changes.initial and config.pissa:
        raise FileError(f"{file.name} is peft's PiSSA, which has no second file. Leave that out.")
    if changes.initial:
        await pissa.join(changes, changes.whole, file.name)
    if not changes.pairs and marks.kind_of(container.tensors) == "state":
        raise FileError(f"{file.name} is a tuned state, not a LoRA adapter. Give it as `state`.")
    unread = [source for source in others if source not in usual + starts]
    if names := passed_over(unread, container):
        warnings.append(
            f"These files came with {file.name}, and are not applied: {some_of(names)}."
        )

    digest = await _digest(files, config)
    files += [found] if found else []
    return Adapter(
        file.name,
        container.format,
        changes,
        config.alpha,
        digest,
        files,
        sources,
        warnings,
        container.metadata,
    )


async def _take_alpha(container: Container) -> float | None:
    if (tensor := container.tensors.pop(marks.ALPHA, None)) is None:
        return None
    readable = tensor.size == 1 and tensor.dtype.decoder
    if not (readable and is_factor(alpha := (await tensor.floats()).item())):
        raise FileError(f"In {container.name}, {marks.ALPHA} is not a usable number.")
    return float(f"{alpha:.7g}")  # as it was before it became f32


def _trained_file(container: Container) -> Source:
    """PiSSA's two files may come in either order, and under any names."""
    names = list(container.tensors)
    starts_first = ".init_lora_" in names[0] if names else False
    return container.files[-1 if starts_first else 0]


async def _find_config(sources: list[Source]) -> Source | None:
    for source in sources:
        if source.name.lower() == peft.NAME:
            return source
    for source in sources:  # a Blob has no name, and a second download gets another
        if source.size <= CONFIG_BYTES and not source.name.lower().endswith(".md"):
            text = await start_of(source, CONFIG_BYTES)
            if '"peft_type"' in text or ('"lora_alpha"' in text and "config" in source.name):
                return source
    return None


async def _digest(files: list[Source], config: peft.Config) -> str:
    """Not a sample: two adapters may differ in a few rows of an embedding and nowhere else."""
    digest = hashlib.sha256(config.identity.encode())
    for file in files:
        for start in range(0, file.size, SLICE_BYTES):
            digest.update((await file.read(start, min(SLICE_BYTES, file.size - start))).data)
    return digest.hexdigest()
