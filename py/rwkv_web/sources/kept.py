"""Listing and deleting the files that `load` has kept, outside a browser."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rwkv_web.errors import FileError, OptionError


@dataclass(frozen=True)
class KeptFile:
    source: str  # its catalogue name, or its URL without the query
    name: str
    bytes: int  # on disk
    complete: bool
    path: Path


async def list_downloads() -> list[KeptFile]:
    """The files in the cache, whole or partly downloaded."""
    return [file for files in _by_folder().values() for file in files]


async def delete_downloads(source: str | None = None) -> list[KeptFile]:
    """Delete the file of this catalogue name or URL, or else every one. Gives what was deleted."""
    from rwkv_web.sources.downloads import cache_folder
    from rwkv_web.sources.folder_shelf import folder_of, locked, public_url

    if not isinstance(source, str | None):
        raise OptionError(f"Give a catalogue name or a URL, not {source!r:.60}.")
    spellings = []
    if source is not None:
        spellings = [source.strip().lower().removeprefix("modelscope:")]
        with suppress(ValueError):
            spellings.append(public_url(source.strip()))
    deleted, kept = [], _by_folder()
    exact = None if source is None else folder_of(source.strip(), None)  # with the URL's query
    try:
        for folder, files in ({exact: kept[exact]} if exact and exact in kept else kept).items():
            if source is None or any(file.source in spellings for file in files):
                async with locked(folder, wait=False):
                    shutil.rmtree(folder)
                deleted += files
        for left in cache_folder().glob("downloads/*.partial") if source is None else ():
            left.unlink()  # by an interrupted conversion
    except OSError as error:
        raise FileError(f"Cannot delete {error.filename}: {error.strerror}.") from None
    return deleted


def _by_folder() -> dict[Path, list[KeptFile]]:
    from rwkv_web.sources.downloads import cache_folder
    from rwkv_web.sources.folder_shelf import PARTIAL, read_record

    found: dict[Path, list[KeptFile]] = {}
    for folder in sorted(cache_folder().glob(f"models/{'[0-9a-f]' * 32}")):
        found[folder] = []
        for place in (folder, folder / PARTIAL):
            if (record := read_record(place)) and (path := record.file_in(place)).is_file():
                size, whole = path.stat().st_size, place == folder
                found[folder].append(KeptFile(record.source, record.name, size, whole, path))
    return found
