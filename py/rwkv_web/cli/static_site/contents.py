"""What `serve` and `build` publish: the packaged site, the user's files and `site.json`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from rwkv_web.cli.options.model import add_layout_option, add_model_options
from rwkv_web.cli.options.replies import SETTINGS, add_settings, given_settings
from rwkv_web.cli.options.values import path, valid_text
from rwkv_web.cli.static_site.assistants import apply_assistant
from rwkv_web.cli.static_site.model_files import (
    check_loadable,
    download_by_name,
    files_of_adapter,
    files_of_model,
    urls_of,
)
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.sources import FileSource, Source, is_url
from rwkv_web.sources.catalogue import find_entry

SITE = Path(__file__).parents[2] / "site"
MANIFEST = "rwkv-web-files.json"
APP_MANIFEST = "manifest.webmanifest"
CONFIG = "site.json"
MODELS_FOLDER = "models"
DEFAULTS = [name for name in SETTINGS if name != "seed"]

# Names from the site's root, each with the file to copy or the bytes to write.
Contents = dict[str, Path | bytes]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the page opens with")
    group.add_argument(
        "--model",
        action=_AddModel,
        type=model_source,
        metavar="FILE|NAME|URL",
        help="a checkpoint, its folder or a catalogue name, to publish with the site; or a URL, "
        "for visitors to fetch (default: the starter model, a tiny demonstration)",
    )
    add_model_options(group)
    add_layout_option(group)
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


async def _check_one_model(arguments: argparse.Namespace) -> None:
    """Refuse a second `--model`, unless it is another file of the first, such as a shard."""
    for other in arguments.later_models:
        if not await is_file_of(arguments.model, other):
            raise OptionError(
                Option("model"),
                " is given twice, and only one model can be served. Keep one of them. "
                "If they are files of the same model, name its folder.",
                option="model",
            )


async def is_file_of(model: str | Path | None, other: str | Path | None) -> bool:
    """Whether `other` is this model again, or one of its files."""
    if isinstance(model, Path) and isinstance(other, Path):
        sources = await files_of_model(model)
        paths = [source.path for source in sources if isinstance(source, FileSource)]
        return other.resolve() in {each.resolve() for each in [model, *paths]}
    if isinstance(model, str) and is_url(model) and is_url(other):
        return other == model or other in urls_of(await files_of_model(model))
    return other == model


def model_source(text: str) -> str | Path:
    """The value of `--model`: a path, or as text a catalogue name or a URL."""
    if not is_url(text):
        return text if find_entry(text) else path(text)
    if "@" in urlsplit(text).netloc:
        raise argparse.ArgumentTypeError("a URL with a password cannot be published")
    return text


async def gather(arguments: argparse.Namespace) -> Contents:
    """Every file of the site. The user's are checked, so a wrong one fails here, not in a page."""
    if not (SITE / MANIFEST).is_file():
        raise FileError(f"The site has not been built into {SITE}. Run `npm ci && npm run build`.")
    contents: Contents = {name: SITE / name for name in read_manifest(SITE)}
    await _check_one_model(arguments)
    if arguments.assistant:
        await apply_assistant(arguments)

    config = {"version": 1, **await _publish_files(arguments, contents)}
    for option in ("tokenizer", "quant", "layout", "title", "system"):
        if getattr(arguments, option):
            config.setdefault(option, getattr(arguments, option))
    defaults = given_settings(arguments, [*DEFAULTS, "stop"])
    if defaults:
        config["defaults"] = defaults
    contents[CONFIG] = json_bytes(config)

    if arguments.title and APP_MANIFEST in contents:
        app = parse_json((SITE / APP_MANIFEST).read_bytes())
        names = {"name": arguments.title, "short_name": arguments.title}
        contents[APP_MANIFEST] = json_bytes(app | names)
    return contents


async def _publish_files(arguments: argparse.Namespace, contents: Contents) -> dict[str, Any]:
    """Add the model's files to `contents`, and give the keys of site.json that lead to them."""

    def publish(folder: str, sources: Sequence[Source]) -> list[str]:
        files = {
            f"{MODELS_FOLDER}/{folder}/{source.name}": source.path
            for source in sources
            if isinstance(source, FileSource)
        }
        contents.update(files)
        return [quote(name) for name in files]

    config: dict[str, Any] = {}
    model = arguments.model
    beside_model = await check_loadable(arguments)
    if is_url(model):
        config["model"] = urls_of(await files_of_model(model) + beside_model)
    elif find_entry(model):
        config["model"] = publish("model", [await download_by_name(model)])
    elif model:
        config["model"] = publish("model", await files_of_model(model) + beside_model)
    for number, adapter in enumerate(arguments.lora or [], start=1):
        urls = publish(f"lora-{number}", await files_of_adapter(adapter["source"]))
        listed = {**adapter, "source": urls if len(urls) > 1 else urls[0]}
        config.setdefault("lora", []).append(listed)
    if arguments.lora_alpha is not None:
        config["loraAlpha"] = arguments.lora_alpha
    if arguments.state:
        (config["state"],) = publish("state", [FileSource(arguments.state)])
    if isinstance(arguments.tokenizer, Path):
        (config["tokenizer"],) = publish("tokenizer", [FileSource(arguments.tokenizer)])
    return config


def json_bytes(value: object) -> bytes:
    """The contents of a JSON file that people may read."""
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
