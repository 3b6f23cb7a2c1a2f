"""`--assistant`: a file that the page exported, as the other options of `build` and `serve`."""

import argparse
import atexit
import base64
import hashlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from rwkv_web.cli.options.replies import SETTINGS, read_setting
from rwkv_web.errors import FileError, OptionError
from rwkv_web.models.quantisation import NAMES as QUANTS
from rwkv_web.notices import some_of
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests import read_stops
from rwkv_web.sources import is_url

FORMAT, VERSION = "rwkv-web-assistant", 1
MAX_BYTES = 300_000_000


def apply_assistant(arguments: argparse.Namespace) -> None:
    """Sets each option that was not given, and `stop`. Its parts lie in a folder until the exit."""
    file: Path = arguments.assistant
    if file.stat().st_size > MAX_BYTES:
        raise FileError(f"{file} is over {MAX_BYTES // 10**6} MB, the limit for an assistant.")
    folder = Path(tempfile.mkdtemp(prefix="rwkv-web-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        given = parse_json(file.read_bytes())
        if (given["format"], given["version"]) != (FORMAT, VERSION):
            raise ValueError
        options = _options(given, folder)
        model = given.get("model")
        arguments.model = _checked_model(model, arguments.model, file) if model else arguments.model
    except OptionError as error:
        raise FileError(f"In {file}, {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError):
        raise FileError(
            f"{file} is not an assistant that this rwkv-web can read. Export it again."
        ) from None
    for name, value in options.items():
        if getattr(arguments, name, None) is None:
            setattr(arguments, name, value)


def _options(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    defaults, tokenizer, state = (
        given.get("defaults", {}),
        given.get("tokenizer"),
        given.get("state"),
    )
    read_stops(defaults.get("stop"))
    lora = [
        {key: each[key] for key in ("alpha", "strength", "blend") if key in each}
        | {"source": _unpacked(each, folder / f"lora-{number}")}
        for number, each in enumerate(given.get("lora", []))
    ]
    texts = OptionReader(given)
    return {
        **{name: read_setting(name, str(defaults[name])) for name in SETTINGS if name in defaults},
        "stop": defaults.get("stop"),
        "title": texts.text("name"),
        "system": texts.text("system", ""),
        "quant": texts.choice("quant", "none", QUANTS),
        "lora": lora or None,
        "lora_alpha": given.get("loraAlpha"),
        "state": state and _unpacked(state, folder / "state"),
        "tokenizer": tokenizer
        if tokenizer in (None, "world", "bytes")
        else _unpacked(tokenizer, folder / "tokenizer"),
    }


def _unpacked(part: dict[str, Any], folder: Path) -> Path:
    """Its one file, or the folder of several."""
    folder.mkdir()
    paths = [folder / _plain(each["name"]) for each in part["files"]]
    for path, each in zip(paths, part["files"], strict=True):
        path.write_bytes(base64.b64decode(each["data"], validate=True))
    return folder if paths[1:] else paths[0]


def _plain(name: str) -> str:
    """A name that stays in its folder."""
    return re.sub(r"[^\w .-]", "_", name)[-100:].strip(". ") or "file"


def _checked_model(model: dict[str, Any], given: str | Path | None, file: Path) -> str | Path:
    """The one that was named, or else the one beside the assistant, or else the hub's."""
    files, name = model["files"], model["name"]
    if isinstance(given, str):  # a URL or a catalogue name
        return given
    beside = [file.with_name(_plain(each)) for each in (name, files[0]["name"])]
    found = given or next(filter(Path.exists, beside), None)
    if files[1:] and not (found and found.is_dir()):
        names = some_of(each["name"] for each in files)
        raise FileError(f"{file} needs the model {name}: {names}. Name their folder with --model.")
    if not found:
        if is_url(files[0].get("url")):
            return str(files[0]["url"])
        raise FileError(f"{file} needs the model {name}. Name its file with --model.")
    for each in files:
        path = found / Path(each["name"]).name if found.is_dir() else found
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != each["sha256"]:
                raise FileError(
                    f"{path} is not of the {name} that {file} was made with: its SHA-256 differs. "
                    "Name that model with --model."
                )
    return found
