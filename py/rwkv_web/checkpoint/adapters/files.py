"""Opens an adapter as RWKV-LM-LoRA, RWKV-PEFT, peft or web-rwkv wrote it. No base is needed."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field

from rwkv_web.checkpoint import marks
from rwkv_web.checkpoint.adapters import methods, peft
from rwkv_web.checkpoint.adapters.sorting import Changes, sort_out
from rwkv_web.checkpoint.checkpoint import Checkpoint
from rwkv_web.errors import FileError
from rwkv_web.formats import Container, open_container
from rwkv_web.formats.files import passed_over, read_json, start_of
from rwkv_web.formats.sniff import sniff
from rwkv_web.notices import some_of
from rwkv_web.sources import Source, open_sources

SLICE_BYTES = 8 << 20
CONFIG_BYTES = 1 << 20  # a larger file is not searched for peft's keys

_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(eq=False)
class Adapter:
    """Files stay open until `close`."""

    name: str
    container: str
    changes: Changes = field(repr=False)
    alpha: float | None  # from its config
    digest: str  # of every byte of the weights, and of the config
    files: list[Source] = field(repr=False)  # those that it is made of
    sources: list[Source] = field(repr=False)  # and those that came with them
    warnings: list[str] = field(default_factory=list)

    def close(self) -> None:
        for source in self.sources:
            source.close()


async def open_adapter(what: object) -> Adapter:
    """Open a path, folder, URL, bytes or Blob, or a list of them."""
    sources = await open_sources(what)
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
    if changes.initial:
        raise FileError(
            f"{base.name} comes with PiSSA's {next(iter(changes.initial)):.100} as it started, and "
            "does not say whether its own matrices still hold that part. Open the base, with the "
            "trained pairs as `lora`."
        )
    digest = hashlib.sha256(config.identity.encode())
    for name, tensor in base.unmerged.items():
        digest.update(name.encode(errors="replace") + (await tensor.read()).tobytes())
    files = [found] if found else []
    return Adapter(base.name, base.container, changes, config.alpha, digest.hexdigest(), files, [])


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
    changes, files, warnings = _changes(container, config), list(container.files), []

    if starts:
        changes.initial |= (await _initial(starts[0])).initial
        files += starts[:1]
    elif changes.pairs and not changes.initial and not found and (start := await _beside(file)):
        sources.append(start)
        changes.initial = (await _initial(start)).initial
        if any(_starts(changes, name) for name in changes.pairs):
            files.append(start)
        else:
            changes.initial = {}
            warnings.append(
                f"The {start.name} beside {file.name} is from another run, so {file.name} is read "
                "as a plain LoRA."
            )
    if changes.initial and config.pissa:
        raise FileError(f"{file.name} is peft's PiSSA, which has no second file. Leave that out.")
    if changes.initial:
        _join_pissa(changes, file.name)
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
        file.name, container.format, changes, config.alpha, digest, files, sources, warnings
    )


def _changes(container: Container, config: peft.Config) -> Changes:
    if container.elsewhere:
        raise FileError(
            f"{container.name} holds tensors outside its state_dict, which cannot be applied: "
            f"{some_of(container.elsewhere)}. Save the adapter's tensors in one dictionary."
        )
    return sort_out(container.tensors, config, container.name)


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


async def _beside(file: Source) -> Source | None:
    """A host may answer for a file that it lacks with a refusal, or with a page."""
    with suppress(FileError):
        if start := await file.sibling(marks.PISSA_FILE):
            try:
                if await sniff(start) != "html":
                    return start
            except BaseException:
                start.close()
                raise
            start.close()
    return None


async def _initial(file: Source) -> Changes:
    changes = _changes(await open_container(file), peft.Config())
    if changes.names or not changes.initial:
        raise FileError(
            f"{file.name} should hold PiSSA's init_lora_A and init_lora_B alone, but has "
            f"{some_of(changes.names) or 'no tensors'}. Use the file that the trainer wrote."
        )
    return changes


def _starts(changes: Changes, name: str) -> bool:
    pair, start = changes.pairs[name], changes.initial.get(name)
    if start is None or name in changes.whole:
        return False
    return (start.up.shape, start.down.shape) == (pair.up.shape, pair.down.shape)


def _join_pissa(changes: Changes, file: str) -> None:
    if not changes.pairs:
        raise FileError(
            f"{file} holds only the factors that a PiSSA adapter started from. Give it together "
            "with the trained file."
        )
    for name, pair in changes.pairs.items():
        if not _starts(changes, name):
            raise FileError(
                f"{file} comes with PiSSA's starting factors, but none of them fits its pair for "
                f"{name:.100}. Use the {marks.PISSA_FILE} of the same run."
            )
        changes.pairs[name] = methods.pissa(pair, changes.initial[name])
    changes.method = "PiSSA"


async def _digest(files: list[Source], config: peft.Config) -> str:
    """Not a sample: two adapters may differ in a few rows of an embedding and nowhere else."""
    digest = hashlib.sha256(config.identity.encode())
    for file in files:
        for start in range(0, file.size, SLICE_BYTES):
            digest.update((await file.read(start, min(SLICE_BYTES, file.size - start))).data)
    return digest.hexdigest()
