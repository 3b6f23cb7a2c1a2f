"""Write the static site into a folder, ready for any web host.

The folder must be new, empty or one that this command wrote. Local files need no network.
Building again replaces the files of the last build and leaves all others alone.

examples:
  rwkv-web build site
  rwkv-web build site --model base.pth --lora tuned.pth --lora-alpha 32 --title "My model"
"""

import argparse
import asyncio
import hashlib
import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from rwkv_web.cli.console.signals import ending_as_on_ctrl_c
from rwkv_web.cli.console.text import format_bytes
from rwkv_web.cli.options.values import path
from rwkv_web.cli.static_site import contents
from rwkv_web.cli.static_site.contents import CONFIG, MANIFEST, MODELS_FOLDER, Contents, json_bytes
from rwkv_web.cli.static_site.server import find_in
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.sources.address import public_url
from rwkv_web.sources.sinks import Sink, file_sink, sweep_drafts

COPY_BYTES = 8 << 20
_HUB_DOWNLOAD_QUERY = "download=true"  # on the links of Hugging Face's download buttons

Checksum = dict[str, int | str]  # `bytes` and `sha256`, as site.json has them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=path, metavar="DIR", help="where to write the site")
    parser.add_argument(
        "--public-query",
        action="store_true",
        help="publish the model's URL though it has a query, which must then hold no secret",
    )
    contents.add_arguments(parser)


@ending_as_on_ctrl_c()
def run(arguments: argparse.Namespace) -> None:
    asyncio.run(_build(arguments.folder, arguments))


async def _build(folder: Path, arguments: argparse.Namespace) -> None:
    previous = _previous_files(folder)
    site = await contents.gather(arguments)
    _refuse_secrets(site, arguments.public_query)
    for name in site.keys() - previous:
        if (folder / name).exists():
            raise FileError(
                f"{folder / name} is in the way, and rwkv-web did not write it. Move it first.",
                reason="exists",
                file=str(folder / name),
            )

    # The list comes first, so that an interrupted build can be run again.
    await _write_manifest(folder, previous | site.keys())
    for subfolder in {(folder / name).parent for name in previous}:
        if subfolder.resolve().is_relative_to(folder.resolve()):
            sweep_drafts(subfolder)
    await _write_site(folder, site)
    _delete_stale_files(folder, previous, site)
    await _write_manifest(folder, site)

    size = format_bytes(sum((folder / name).stat().st_size for name in site))
    print(f"Wrote {len(site)} files, {size}, to {folder}")


def _refuse_secrets(site: Contents, is_query_public: bool) -> None:
    """Refuse a model's address that may hold a secret, since every visitor can read site.json.

    This checks the finished file, and so also an address that came from an assistant's file.
    """
    for url in _config_of(site).get("model", []):
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise OptionError(
                f"{public_url(url)} comes with a password, which cannot be published. Download "
                "the model, and publish the file instead.",
                option="model",
            )
        has_query = parts.query not in ("", _HUB_DOWNLOAD_QUERY) or parts.fragment != ""
        if has_query and not is_query_public:
            raise OptionError(
                f"Every visitor could read what follows {public_url(url)} in its URL. If that "
                "holds a secret, download the model and publish the file instead. If not, add ",
                Option("public_query"),
                ".",
                option="model",
            )


def _config_of(site: Contents) -> dict[str, Any]:
    """The contents of site.json."""
    config = site[CONFIG]
    assert isinstance(config, bytes)
    fields: dict[str, Any] = json.loads(config)
    return fields


def _previous_files(folder: Path) -> set[str]:
    """The files of the last build. A folder that holds others' files, and no build, is refused."""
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


def _delete_stale_files(folder: Path, previous: set[str], site: Contents) -> None:
    """Delete what only the last build had, unless the user has named it as an input."""
    inputs = {source.resolve() for source in site.values() if isinstance(source, Path)}
    for name in previous - site.keys():
        stale = find_in(folder, name)
        if stale and stale.resolve() not in inputs:
            stale.unlink(missing_ok=True)


async def _write_manifest(folder: Path, names: Iterable[str]) -> None:
    with file_sink(folder / MANIFEST, overwrite=True) as sink:
        await sink.write(json_bytes({"version": 1, "files": sorted(names)}))


async def _write_site(folder: Path, site: Contents) -> None:
    """Write every file, and list the size and hash of each model file in site.json.

    Nothing is replaced until all is copied, since one file's source may be another's place. So no
    visitor meets half a file either, and a failure leaves the last build whole.
    """
    with ExitStack() as drafts:
        # Opened first, it takes its place last, after the files that it lists.
        config_sink = drafts.enter_context(file_sink(folder / CONFIG, overwrite=True))
        checksums = {}
        for name, source in site.items():
            if name == CONFIG:
                continue
            sink = drafts.enter_context(file_sink(folder / name, overwrite=True))
            if isinstance(source, bytes):
                await sink.write(source)
                continue
            checksum = await _copy(source, sink)
            if name.startswith(f"{MODELS_FOLDER}/"):
                checksums[quote(name)] = checksum
        config = _config_of(site)
        if checksums:
            config["files"] = checksums  # by which a page knows when a file has arrived whole
        await config_sink.write(json_bytes(config))


async def _copy(source: Path, sink: Sink) -> Checksum:
    hasher = hashlib.sha256()
    with source.open("rb") as file:
        while chunk := file.read(COPY_BYTES):
            hasher.update(chunk)
            await sink.write(chunk)
            await asyncio.sleep(0)  # Ctrl-C cancels the task, which only an await notices.
        return {"bytes": file.tell(), "sha256": hasher.hexdigest()}
