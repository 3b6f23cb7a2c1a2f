"""What `serve` and `build` publish: the packaged site, the user's files and `site.json`."""

import argparse
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.companions import find_vocabulary
from rwkv_web.cli.options import add_model_options, path
from rwkv_web.engine import STARTER
from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.models.model import build_model
from rwkv_web.notices import warn_of
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import FileSource, open_sources
from rwkv_web.text.choosing import choose_tokenizer
from rwkv_web.tuning import Tuning

SITE = Path(__file__).parents[1] / "site"
MANIFEST = "rwkv-web-files.json"
CONFIGS = ("config.json", "adapter_config.json")

# Names from the site's root, each with the file to copy or the bytes to write.
Contents = dict[str, Path | bytes]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the page opens with")
    group.add_argument(
        "--model",
        type=path,
        metavar="FILE",
        help="a checkpoint or its folder (default: the starter model, a tiny demonstration)",
    )
    add_model_options(group)
    group.add_argument("--title", metavar="TEXT", help="the page's title")
    group.add_argument("--system", metavar="TEXT", help="the system prompt of new chats")


async def gather(arguments: argparse.Namespace) -> Contents:
    """Checks the user's files, so that a wrong one fails here, not in a page."""
    if not (SITE / MANIFEST).is_file():
        raise FileError(f"The site has not been built into {SITE}. Run `npm ci && npm run build`.")
    contents: Contents = {name: SITE / name for name in read_manifest(SITE)}
    config: dict[str, Any] = {"version": 1}

    def publish(folder: str, files: Sequence[Path]) -> list[str]:
        names = [f"models/{folder}/{file.name}" for file in files]
        contents.update(zip(names, files, strict=True))
        return [quote(name) for name in names]

    for single in (arguments.state, arguments.tokenizer):
        if isinstance(single, Path) and single.is_dir():
            raise FileError(f"{single} is a folder. Name the file in it.")
    await _check(arguments)
    if arguments.model:
        config["model"] = publish("model", await _files_of(arguments.model))
    for number, adapter in enumerate(arguments.lora or [], start=1):
        urls = publish(f"lora-{number}", await _files_of(adapter["source"]))
        entry = {**adapter, "source": urls if len(urls) > 1 else urls[0]}
        config.setdefault("lora", []).append(entry)
    if arguments.state:
        config["state"] = publish("state", [arguments.state])[0]
    if isinstance(tokenizer := arguments.tokenizer, Path):
        config["tokenizer"] = publish("tokenizer", [tokenizer])[0]
    for option in ("tokenizer", "quant", "title", "system"):
        if value := getattr(arguments, option):
            config.setdefault(option, value)
    contents["site.json"] = json_bytes(config)
    return contents


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def read_manifest(folder: Path) -> list[str]:
    """The files that a build wrote into this folder."""
    try:
        manifest = parse_json((folder / MANIFEST).read_bytes())
        if manifest["version"] == 1:
            return [str(name) for name in manifest["files"]]
    except (ValueError, KeyError, TypeError):
        pass
    raise FileError(
        f"{folder / MANIFEST} is damaged or comes from a newer rwkv-web. Build into a new folder."
    )


async def _check(arguments: argparse.Namespace) -> None:
    """All that loading would refuse, short of reading the weights. A chat needs a tokenizer too."""
    with ExitStack() as stack:
        base = await open_checkpoint(arguments.model or STARTER)
        stack.callback(base.close)
        tokenizer = await choose_tokenizer(
            arguments.tokenizer, base.spec.vocab, base.vocabulary, base.vocabulary_file
        )
        model, changes = build_model(base), {"lora": arguments.lora, "state": arguments.state}
        tuning = await Tuning().changed(base, model, changes)
        stack.callback(tuning.close)
        await tuning.initial(base, model)
        warn_of(base.warnings + tokenizer.warnings)


async def _files_of(given: Path) -> list[Path]:
    """The weights, with their config and vocabulary. Whatever else a folder holds stays private."""
    with ExitStack() as stack:
        sources = await open_sources(given)
        for source in sources:
            stack.callback(source.close)
        weights = (await open_container(sources)).files
        for source in weights:
            stack.callback(source.close)
        others = [source for source in sources if source not in weights]
        vocabulary = await find_vocabulary(others)
        companions = [s for s in others if s is vocabulary or s.name.lower() in CONFIGS]
        return [source.path for source in weights + companions if isinstance(source, FileSource)]
