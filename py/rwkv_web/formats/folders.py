"""Finds the weights among the files that were given, such as a folder's, and joins shards."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

from rwkv_web.decoding import decode_text, not_utf8
from rwkv_web.errors import FileError
from rwkv_web.formats.container import Container, is_bookkeeping
from rwkv_web.formats.limits import MAX_HEADER_BYTES, check_count, damaged
from rwkv_web.formats.sniff import CONTAINERS, not_a_model, read_head, read_text_head, sniff
from rwkv_web.notices import some_of
from rwkv_web.safe_json import TooDeepError, parse_json
from rwkv_web.sources import Source
from rwkv_web.sources.source import UNNAMED

MAX_SHARDS = 1024
QUOTED_BYTES = 24  # how much of an unknown file's start its error shows

# The module of `readers` whose `read` opens each kind of file. Importing only the one that is
# needed shortens start-up in Pyodide.
_READERS = {
    "safetensors": "safetensors",
    "torch": "torch.zipped",
    "torch-legacy": "torch.legacy",
    "gguf": "gguf",
    "rwkv.cpp": "rwkvcpp",
    "rmpack": "rmpack",
}

_SHARD_NAME = re.compile(r"(?P<stem>.*-)\d{5}(?P<ending>-of-(?P<count>\d{5})\..*)")
_WEIGHTS_NAME = re.compile(r"\.(safetensors|st|pth|pt|ckpt|bin|gguf|rmpack)$", re.IGNORECASE)
# A Hugging Face folder often holds the model twice, and a trainer's files beside it. These are
# the names of the model's own files, in order of preference.
_HUGGING_FACE_NAMES = [
    re.compile(r"model\.safetensors", re.IGNORECASE),
    re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?", re.IGNORECASE),
    re.compile(r"pytorch_model\.bin", re.IGNORECASE),
    re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?", re.IGNORECASE),
]


class _Folder:
    """The files that were given, and those that have been opened beside them since."""

    def __init__(self, given: list[Source]) -> None:
        self.given = given
        self.opened: list[Source] = []

    async def find(self, neighbour: Source, name: str) -> Source | None:
        """The file called `name`: one that is open already, or else the one beside `neighbour`."""
        for source in self.given + self.opened:
            if source.name.lower() == name.lower():
                return source
        sibling = await neighbour.sibling(name)
        if sibling is not None:
            self.opened.append(sibling)
        return sibling


async def open_container(sources: Source | Sequence[Source]) -> Container:
    """The tensors in one file, in a set of shards or in a folder. Only headers are read.

    The caller closes `sources` and `Container.files`, which may hold more: shards and `.extra`
    files that were not given are looked for beside those that were.
    """
    folder = _Folder([sources] if isinstance(sources, Source) else list(sources))
    try:
        return await _open_folder(folder)
    except BaseException:
        for source in folder.opened:
            source.close()
        raise


async def read_json(source: Source) -> dict[str, Any]:
    """The object in a small JSON file, such as a config or an index of shards."""
    kind = await sniff(source)
    if kind in ("lfs", "html", "empty"):
        raise not_a_model(source, kind)
    if source.size > MAX_HEADER_BYTES:
        raise damaged(source, f"it is over the limit of {MAX_HEADER_BYTES >> 20} MiB for JSON")
    text = decode_text((await source.read(0, source.size)).tobytes(), source.name)
    if "\0" in text[:4]:  # UTF-32, or UTF-16 with no mark
        raise not_utf8(source.name)
    try:
        value = parse_json(text)
    except TooDeepError as error:
        raise damaged(source, str(error)) from None
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise damaged(source, "it is not a valid JSON object")
    return value


def unused_weight_files(sources: Sequence[Source], container: Container) -> list[str]:
    """The names of files that came with the container and may hold other trained tensors."""
    return [
        source.name
        for source in sources
        if source not in container.files
        and _WEIGHTS_NAME.search(source.name)
        and not is_bookkeeping(source.name)
        and not _is_copy_in_other_format(source.name, container)
    ]


def _is_copy_in_other_format(name: str, container: Container) -> bool:
    """Whether this is a Hugging Face folder's model again, as `.bin` beside `.safetensors`.

    A second model in the same format is no copy. It is left when a folder is saved into twice.
    """
    is_hugging_face_name = any(pattern.fullmatch(name) for pattern in _HUGGING_FACE_NAMES)
    is_safetensors = name.lower().endswith(".safetensors")
    return is_hugging_face_name and is_safetensors != (container.format == "safetensors")


async def _open_folder(folder: _Folder) -> Container:
    kinds = {source: await sniff(source) for source in _candidates(folder.given)}
    shards = [source for source, kind in kinds.items() if kind in CONTAINERS]
    # JSON in UTF-16 has no signature, and so is "unknown".
    texts = [source for source, kind in kinds.items() if kind in ("json", "unknown")]
    index, weight_map = await _find_index(texts)

    if index is not None:
        shards = await _listed_shards(folder, index, sorted(set(weight_map.values())), shards)
    elif not shards:
        source = _likeliest_model(kinds)
        raise await _refusal(source, kinds[source])
    elif numbered := _SHARD_NAME.fullmatch(shards[0].name):
        listed = await _listed_shards(folder, shards[0], _shard_names(numbered), shards)
        shards = listed + [shard for shard in shards if shard not in listed]

    parts = []
    for shard in shards:
        kind = kinds.get(shard) or await sniff(shard)
        parts.append(await _read_file(shard, kind, folder))
    container = _join_shards(parts)
    for tensor, shard_name in weight_map.items():
        if tensor not in container.tensors:
            cause = f"is missing, or lacks tensor {tensor!r:.100}"
            raise _missing_shard(container.name, shard_name, cause)
    return container


def _candidates(given: list[Source]) -> list[Source]:
    """The files that may be the model's."""
    for pattern in _HUGGING_FACE_NAMES:
        matching = [source for source in given if pattern.fullmatch(source.name)]
        if any(_WEIGHTS_NAME.search(source.name) for source in matching):
            return matching
    # rwkv7.c's second file is bare floats, which could pass for anything.
    return [source for source in given if not source.name.lower().endswith(".extra")] or given


async def _find_index(texts: list[Source]) -> tuple[Source | None, dict[str, str]]:
    """The index of a sharded model, and its map from each tensor's name to its shard's."""
    for source in texts:
        named_as_index = source.name.lower().endswith("index.json")
        if not named_as_index and b'"weight_map"' not in await read_text_head(source):
            continue
        weight_map = (await read_json(source)).get("weight_map")
        if isinstance(weight_map, dict) and weight_map:
            if not all(isinstance(name, str) for name in weight_map.values()):
                raise damaged(source, "its weight_map does not name files")
            return source, weight_map
    return None, {}


def _shard_names(shard: re.Match[str]) -> list[str]:
    """The names of all shards, from that of one, such as `model-00002-of-00003.safetensors`."""
    numbers = range(1, int(shard["count"]) + 1)
    return [f"{shard['stem']}{number:05}{shard['ending']}" for number in numbers]


async def _listed_shards(
    folder: _Folder, lister: Source, names: list[str], given: list[Source]
) -> list[Source]:
    """The shards with these names, which the file `lister` calls for."""
    if len(names) > MAX_SHARDS:
        raise damaged(lister, f"it counts over {MAX_SHARDS:,} shards, which is the limit")
    if any(shard.name == UNNAMED for shard in given):
        return given  # Blobs have no names, so only what they hold can be checked
    shards = []
    for name in names:
        shard = await folder.find(lister, name)
        if shard is None:
            raise _missing_shard(lister.name, name, "is missing")
        shards.append(shard)
    return shards


def _missing_shard(file: str, shard: str, cause: str) -> FileError:
    return FileError(
        f"The shard {shard!r:.200} {cause}. Open all of the model's files together.",
        reason="missing-file",
        file=file,
        missing=shard[:200],
    )


def _likeliest_model(kinds: dict[Source, str]) -> Source:
    """The file that was probably meant as the model, when none of them holds weights."""
    likely = [source for source in kinds if _WEIGHTS_NAME.search(source.name)]
    likely += [source for source, kind in kinds.items() if kind in ("lfs", "llama")]
    if likely:
        return likely[0]
    if len(kinds) == 1:
        return next(iter(kinds))
    names = some_of(source.name for source in kinds)
    raise FileError(f"None of these files holds weights: {names}. Add the model.")


async def _read_file(source: Source, kind: str, folder: _Folder) -> Container:
    if kind == "rwkv7.c":  # the only container that may have a second file
        from rwkv_web.formats.readers import rwkv7c

        others = [other for other in folder.given if other is not source]
        return await rwkv7c.read(source, others, folder.find)
    if kind not in _READERS:
        raise await _refusal(source, kind)
    reader = import_module(f"rwkv_web.formats.readers.{_READERS[kind]}")
    container: Container = await reader.read(source)
    return container


async def _refusal(source: Source, kind: str) -> FileError:
    """The error that says what a file is, if it is not a container."""
    if kind == "pickle":
        from rwkv_web.formats.readers.torch.unpickler import refuse_unknown_globals

        await refuse_unknown_globals(source)  # naming what it would run says more
    return not_a_model(source, kind, await read_head(source, QUOTED_BYTES))


def _join_shards(parts: list[Container]) -> Container:
    whole = parts[0]
    for part in parts[1:]:
        if part.format != whole.format or whole.tensors.keys() & part.tensors.keys():
            names = some_of(each.name for each in parts)
            raise FileError(f"These files hold more than one model: {names}. Choose one.")
        whole = replace(
            whole,
            files=whole.files + part.files,
            tensors=whole.tensors | part.tensors,
            metadata=part.metadata | whole.metadata,
            fields=part.fields | whole.fields,
            elsewhere=whole.elsewhere + part.elsewhere,
        )
        check_count(whole.files[0], len(whole.tensors))
    return whole
