"""Write the static site into a folder, ready for any web host.

It only copies, and needs no network. The folder must be new, empty or one that this command wrote.
Building again replaces the files of the last build and leaves all others alone.

examples:
  rwkv-web build site
  rwkv-web build site --model base.pth --lora tuned.pth --lora-alpha 32 --title "My model"
"""

import argparse
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from rwkv_web.cli import contents
from rwkv_web.cli.contents import MANIFEST
from rwkv_web.cli.options import format_bytes, path
from rwkv_web.cli.server import find_in
from rwkv_web.errors import FileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=path, metavar="DIR", help="where to write the site")
    contents.add_arguments(parser)


async def run(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    previous = _previous_files(folder)
    site = await contents.gather(arguments)
    inputs = {source.resolve() for source in site.values() if isinstance(source, Path)}
    for name in site.keys() - previous:
        if (folder / name).exists():
            raise FileError(
                f"{folder / name} is in the way, and rwkv-web did not write it. Move it first."
            )

    # The list comes first, so that an interrupted build can be run again.
    _write_manifest(folder, previous | site.keys())
    for name, source in site.items():
        _write(folder / name, source)
    for name in previous - site.keys():
        stale = find_in(folder, name)
        if stale and stale.resolve() not in inputs:
            stale.unlink(missing_ok=True)
    _write_manifest(folder, site)

    size = format_bytes(sum((folder / name).stat().st_size for name in site))
    print(f"Wrote {len(site)} files, {size}, to {folder}")


def _previous_files(folder: Path) -> set[str]:
    if folder.resolve() == contents.SITE.resolve():
        raise FileError(f"{folder} is part of rwkv-web itself. Choose another folder.")
    if (folder / MANIFEST).is_file():
        return set(contents.read_manifest(folder))
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file. Give the name of a folder.")
    # Hidden entries do not count: a fresh clone has .git, and file managers leave their own.
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise FileError(
            f"{folder} holds files that rwkv-web did not write. Choose a new or empty folder."
        )
    return set()


def _write_manifest(folder: Path, names: Iterable[str]) -> None:
    _write(folder / MANIFEST, contents.json_bytes({"version": 1, "files": sorted(names)}))


def _write(target: Path, source: Path | bytes) -> None:
    """Replaces the file in one step, so that no visitor or failure meets half of it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".rwkv-web-{os.getpid()}.part")
    try:
        if isinstance(source, Path):
            shutil.copyfile(source, draft)
        else:
            draft.write_bytes(source)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
