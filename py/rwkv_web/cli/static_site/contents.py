"""What `serve` and `build` publish: the packaged site, the user's files and `site.json`."""

import argparse
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter
from rwkv_web.checkpoint.adapters.files import unmerged_adapter
from rwkv_web.checkpoint.companions import find_vocabulary
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.options.model import add_model_options
from rwkv_web.cli.options.replies import SETTINGS, add_settings, given_settings
from rwkv_web.cli.options.values import path, valid_text
from rwkv_web.cli.static_site.assistants import apply_assistant
from rwkv_web.engine import STARTER
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.formats import open_container
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.model import build_model
from rwkv_web.notices import warn_of
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import DownloadOptions, FileSource, Source, is_url, open_headers, open_sources
from rwkv_web.sources.catalogue import find_entry
from rwkv_web.sources.remote import UrlSource
from rwkv_web.text.choosing import choose_tokenizer

SITE = Path(__file__).parents[2] / "site"
MANIFEST = "rwkv-web-files.json"
APP_MANIFEST = "manifest.webmanifest"
CONFIGS = ("config.json", "adapter_config.json")
DEFAULTS = [name for name in SETTINGS if name != "seed"]

# Names from the site's root, each with the file to copy or the bytes to write.
Contents = dict[str, Path | bytes]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the page opens with")
    group.add_argument(
        "--model",
        action=_AddModel,
        type=_model,
        metavar="FILE|NAME|URL",
        help="a checkpoint, its folder or a catalogue name, to publish with the site; or a URL, "
        "for visitors to fetch (default: the starter model, a tiny demonstration)",
    )
    add_model_options(group)
    group.add_argument(
        "--assistant",
        type=path,
        metavar="FILE",
        help="an assistant that the page exported. It gives each option that is left out",
    )
    parser.set_defaults(stop=None, later_models=[])
    group.add_argument("--title", type=valid_text, metavar="TEXT", help="the page's title")
    group.add_argument(
        "--system", type=valid_text, metavar="TEXT", help="the system prompt of new chats"
    )
    replies = parser.add_argument_group(
        "the page's replies", "These replace the model's defaults. A visitor can change them."
    )
    add_settings(replies, DEFAULTS)


class _AddModel(argparse.Action):
    """Sets `model` from the first `--model`, and lists any others in `later_models`."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if namespace.model is None:
            namespace.model = values
        else:
            namespace.later_models = [*namespace.later_models, values]


async def check_one_model(arguments: argparse.Namespace) -> None:
    """Refuse a second `--model`, unless it is another file of the first, such as a shard."""
    if not arguments.later_models:
        return
    first = arguments.model
    own_files: set[str | Path] = {first}
    if isinstance(first, Path):
        own_files = {file.resolve() for file in [first, *await files_of(first)]}
    elif is_url(first):
        own_files.update(await _urls_of(first))
    for other in arguments.later_models:
        resolved = other.resolve() if isinstance(other, Path) else other
        if resolved not in own_files:
            raise OptionError(
                Option("model"),
                " is given twice, and only one model can be served. Keep one of them. "
                "If they are files of the same model, name its folder.",
                option="model",
            )


def _model(text: str) -> str | Path:
    if not is_url(text):
        return text if find_entry(text) else path(text)
    if "@" in urlsplit(text).netloc:
        raise argparse.ArgumentTypeError("a URL with a password cannot be published")
    return text


async def gather(arguments: argparse.Namespace) -> Contents:
    """Checks the user's files, so that a wrong one fails here, not in a page."""
    await check_one_model(arguments)
    if not (SITE / MANIFEST).is_file():
        raise FileError(f"The site has not been built into {SITE}. Run `npm ci && npm run build`.")
    contents: Contents = {name: SITE / name for name in read_manifest(SITE)}
    config: dict[str, Any] = {"version": 1}
    if arguments.assistant:
        apply_assistant(arguments)

    def publish(folder: str, files: Sequence[Path]) -> list[str]:
        names = [f"models/{folder}/{file.name}" for file in files]
        contents.update(zip(names, files, strict=True))
        return [quote(name) for name in names]

    for single in (arguments.state, arguments.tokenizer):
        if isinstance(single, Path) and single.is_dir():
            raise FileError(f"{single} is a folder. Name the file in it.")
    beside = await _check(arguments)
    if is_url(arguments.model):
        config["model"] = await _urls_of(arguments.model)
        config["model"] += [s.address.url for s in beside if isinstance(s, UrlSource)]
    elif find_entry(arguments.model):
        config["model"] = publish("model", [await _download(arguments.model)])
    elif arguments.model:
        files = await files_of(arguments.model)
        files += [s.path for s in beside if isinstance(s, FileSource) and s.path not in files]
        config["model"] = publish("model", files)
    for number, adapter in enumerate(arguments.lora or [], start=1):
        urls = publish(f"lora-{number}", await files_of_adapter(adapter["source"]))
        listed = {**adapter, "source": urls if len(urls) > 1 else urls[0]}
        config.setdefault("lora", []).append(listed)
    if arguments.lora_alpha is not None:
        config["loraAlpha"] = arguments.lora_alpha
    if arguments.state:
        config["state"] = publish("state", [arguments.state])[0]
    if isinstance(tokenizer := arguments.tokenizer, Path):
        config["tokenizer"] = publish("tokenizer", [tokenizer])[0]
    for option in ("tokenizer", "quant", "title", "system"):
        if value := getattr(arguments, option):
            config.setdefault(option, value)
    if defaults := given_settings(arguments, [*DEFAULTS, "stop"]):
        config["defaults"] = defaults
    if (title := arguments.title) and isinstance(app := contents.get(APP_MANIFEST), Path):
        named = parse_json(app.read_bytes()) | {"name": title, "short_name": title}
        contents[APP_MANIFEST] = json_bytes(named)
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


async def _check(arguments: argparse.Namespace) -> list[Source]:
    """All that loading would refuse, short of reading the weights. A chat needs a tokenizer too.

    Returns the files beside the model that say what its unmerged pairs mean.
    """
    with ExitStack() as stack:
        sources = await open_headers(arguments.model or STARTER)
        base = await open_checkpoint(sources, lora_alpha=arguments.lora_alpha)
        stack.callback(base.close)
        model, changes = build_model(base), {"lora": arguments.lora, "state": arguments.state}
        variant = await Variant().changed(base, model, changes)
        stack.callback(variant.close)
        await variant.initial_state(base, model)
        rows = (base if arguments.tokenizer is None else variant.checkpoint(base)).spec.vocab
        tokenizer = await choose_tokenizer(
            arguments.tokenizer, rows, base.vocabulary, base.vocabulary_file
        )
        warn_of(base.warnings + tokenizer.warnings + variant.warnings)
        return (await unmerged_adapter(base)).files if base.unmerged else []


async def files_of_adapter(given: Path) -> list[Path]:
    """With its config or PiSSA's second file, which may only lie beside it."""
    adapter = await open_adapter(given)
    adapter.close()
    return [source.path for source in adapter.files if isinstance(source, FileSource)]


async def files_of(given: Path) -> list[Path]:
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


async def _urls_of(url: str) -> list[str]:
    """Of every shard, if it names one or their index."""
    sources = await open_headers(url, DownloadOptions(cache=False))
    weights = (await open_container(sources)).files
    for source in [*sources, *weights]:
        source.close()
    return [source.address.url for source in weights if isinstance(source, UrlSource)]


async def _download(name: str) -> Path:
    """Into the cache, unless it is there."""
    line = ProgressLine()
    try:
        (source,) = await open_sources(name, DownloadOptions(progress=line.show))
    finally:
        line.clear()
    source.close()
    if isinstance(source, UrlSource) and isinstance(source.contents, FileSource):
        return source.contents.path
    raise FileError(f"{name} could not be stored. Name another folder in RWKV_WEB_CACHE.")
