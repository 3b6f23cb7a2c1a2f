"""Finds the weights among the files that were given, and joins shards."""

import json
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container, is_bookkeeping
from rwkv_web.formats.limits import MAX_HEADER_BYTES, check_count, damaged
from rwkv_web.formats.readers.header import HeaderFile
from rwkv_web.formats.sniff import CONTAINERS, not_a_model, sniff
from rwkv_web.safe_json import TooDeepError, parse_json
from rwkv_web.sources import Source
from rwkv_web.sources.source import UNNAMED

MAX_SHARDS = 1024

_TEXT = ("json", "unknown")  # JSON in UTF-16 has no signature
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\..*)")
_WEIGHTS = re.compile(r"\.(safetensors|st|pth|pt|ckpt|bin|gguf)$", re.IGNORECASE)
# A Hugging Face folder often holds the model twice, and a trainer's files beside it.
_USUAL = [
    re.compile(pattern, re.IGNORECASE)
    for stem, ending in (("model", "safetensors"), ("pytorch_model", "bin"))
    for pattern in (rf"{stem}\.{ending}", rf"{stem}(-\d+-of-\d+)?\.{ending}(\.index\.json)?")
]


async def open_container(sources: Source | Sequence[Source]) -> Container:
    """The tensors in one file, in a set of shards or in a folder. Only headers are read.

    The caller closes `sources` and `Container.files`, which may hold more: shards and `.extra`
    files that were not given are looked for beside those that were.
    """
    given = [sources] if isinstance(sources, Source) else list(sources)
    found: list[Source] = []
    try:
        return await _open(given, found)
    except BaseException:
        for source in found:
            source.close()
        raise


async def read_json(source: Source) -> dict[str, Any]:
    """A small JSON file that holds an object, such as a config or an index of shards."""
    if (kind := await sniff(source)) in ("lfs", "html", "empty"):
        raise not_a_model(source, kind)
    if source.size > MAX_HEADER_BYTES:
        raise damaged(source, f"it is over the limit of {MAX_HEADER_BYTES >> 20} MiB for JSON")
    try:
        value = parse_json((await source.read(0, source.size)).tobytes())
    except TooDeepError as error:
        raise damaged(source, str(error)) from None
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise damaged(source, "it is not a valid JSON object")
    return value


async def start_of(source: Source, size: int = 4096) -> str:
    """The start of what may be a text file, in the encodings that JSON may have, to tell it by."""
    data = (await source.read(0, min(source.size, size))).tobytes()
    return data.decode(json.detect_encoding(data), "replace")


def passed_over(sources: Sequence[Source], container: Container) -> list[str]:
    """Files that came with the weights and may hold other trained tensors."""
    return [
        source.name
        for source in sources
        if source not in container.files
        and _WEIGHTS.search(source.name)
        and not is_bookkeeping(source.name)
        and not any(pattern.fullmatch(source.name) for pattern in _USUAL)
    ]


async def _open(given: list[Source], found: list[Source]) -> Container:
    async def beside(source: Source, name: str) -> Source | None:
        other = next((s for s in given + found if s.name.lower() == name.lower()), None)
        if other is None and (other := await source.sibling(name)):
            found.append(other)
        return other

    kinds = {source: await sniff(source) for source in _candidates(given)}
    shards = [source for source, kind in kinds.items() if kind in CONTAINERS]
    index, placed = await _index([source for source, kind in kinds.items() if kind in _TEXT])
    if index is None and not shards:
        source = _likeliest(kinds)
        return await _read(source, kinds[source])  # fails, saying what the file is

    # Blobs have no names, so what they hold is all that can be checked.
    if first := index or (shards[0] if _SHARD.fullmatch(shards[0].name) else None):
        names = sorted(set(placed.values())) if index else _shard_names(first.name)
        if len(names) > MAX_SHARDS:
            raise damaged(first, f"it counts over {MAX_SHARDS:,} shards, which is the limit")
        if not any(shard.name == UNNAMED for shard in shards):
            listed = [await beside(first, name) or _missing_shard(name) for name in names]
            shards = listed + ([] if index else [s for s in shards if s not in listed])

    parts = []
    for shard in shards:
        kind = kinds.get(shard) or await sniff(shard)
        if kind == "rwkv7.c":
            from rwkv_web.formats.readers import rwkv7c

            others = [source for source in given if source not in shards]
            parts.append(await rwkv7c.read(shard, others, beside))
        else:
            parts.append(await _read(shard, kind))
    container = _joined(parts)
    for name, shard_name in placed.items():
        if name not in container.tensors:
            _missing_shard(shard_name, name)
    return container


def _candidates(given: list[Source]) -> list[Source]:
    for pattern in _USUAL:
        usual = [source for source in given if pattern.fullmatch(source.name)]
        if any(_WEIGHTS.search(source.name) for source in usual):
            return usual
    # rwkv7.c's second file is bare floats, which could pass for anything.
    return [source for source in given if not source.name.lower().endswith(".extra")] or given


async def _index(files: list[Source]) -> tuple[Source | None, dict[str, str]]:
    """The index of a sharded model, and the shard that it gives for each tensor."""
    for source in files:
        named = source.name.lower().endswith("index.json")
        if named or '"weight_map"' in await start_of(source):
            placed = (await read_json(source)).get("weight_map")
            if isinstance(placed, dict) and placed:
                if all(isinstance(name, str) for name in placed.values()):
                    return source, placed
                raise damaged(source, "its weight_map does not name files")
    return None, {}


def _shard_names(name: str) -> list[str]:
    match = _SHARD.fullmatch(name)
    assert match
    return [f"{match[1]}{number:05}{match[3]}" for number in range(1, int(match[4]) + 1)]


def _missing_shard(name: str, tensor: str | None = None) -> NoReturn:
    cause = f"is missing, or lacks tensor {tensor!r:.100}" if tensor else "is missing"
    raise FileError(f"The shard {name!r:.200} {cause}. Open all of the model's files together.")


def _likeliest(kinds: dict[Source, str]) -> Source:
    """Of files that hold no weights, the one that was meant to."""
    likely = [source for source in kinds if _WEIGHTS.search(source.name)]
    likely += [source for source, kind in kinds.items() if kind in ("lfs", "llama")]
    if likely or len(kinds) == 1:
        return next(iter(likely or kinds))
    raise FileError(f"None of these files holds weights: {_listed(list(kinds))}. Add the model.")


def _listed(sources: list[Source]) -> str:
    return ", ".join(source.name for source in sources[:6]) + (", ..." if sources[6:] else "")


async def _read(source: Source, kind: str) -> Container:
    """Each parser is imported on demand, which shortens start-up in Pyodide."""
    if kind == "safetensors":
        from rwkv_web.formats.readers import safetensors

        return await safetensors.read(source)
    if kind in ("torch", "torch-legacy"):
        from rwkv_web.formats.readers.torch import archive as torch

        return await (torch.read_zip if kind == "torch" else torch.read_legacy)(source)
    if kind == "gguf":
        from rwkv_web.formats.readers import gguf

        return await gguf.read(source)
    if kind == "rwkv.cpp":
        from rwkv_web.formats.readers import rwkvcpp

        return await rwkvcpp.read(source)
    if kind == "pickle":  # if it asks for something unknown, that is the better message
        from rwkv_web.formats.readers.torch.unpickler import Unpickler

        def refuse(file: HeaderFile) -> None:
            with Unpickler(file) as unpickler:
                unpickler.load()
            if unpickler.asked:
                raise unpickler.refusal(unpickler.asked)

        await HeaderFile(source).parse(refuse)
    raise not_a_model(source, kind)


def _joined(parts: list[Container]) -> Container:
    whole = parts[0]
    for part in parts[1:]:
        if part.format != whole.format or whole.tensors.keys() & part.tensors.keys():
            files = _listed([part.files[0] for part in parts])
            raise FileError(f"These files hold more than one model: {files}. Choose one.")
        whole.files += part.files
        whole.tensors |= part.tensors
        whole.metadata = part.metadata | whole.metadata
        whole.elsewhere += part.elsewhere
        whole.fields = part.fields | whole.fields
        check_count(whole.files[0], len(whole.tensors))
    return whole
