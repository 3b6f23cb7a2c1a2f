"""`--assistant`: reads a file that the page exported into the options of `build` and `serve`.

`web/app/assistants/file-format.ts` defines the format.
"""

import argparse
import atexit
import base64
import hashlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from rwkv_web.checkpoint.tuned_states import open_tuned_state
from rwkv_web.cli.options.replies import SETTINGS, read_setting
from rwkv_web.convert import convert
from rwkv_web.decoding import decode_text
from rwkv_web.errors import FileError, Option, OptionError, RwkvError
from rwkv_web.models.quantisation import NAMES as QUANTS
from rwkv_web.notices import some_of
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.options import OptionReader
from rwkv_web.serving.requests import read_stops
from rwkv_web.sources import is_url

FORMAT = "rwkv-web-assistant"
VERSION = 1
MAX_BYTES = 300_000_000
MAX_NAME_LENGTH = 100  # of an unpacked file


async def apply_assistant(arguments: argparse.Namespace) -> None:
    """Fill in each option that the command line left out from the file `arguments.assistant`.

    The adapters, state and vocabulary inside it are unpacked into a folder that lasts until exit.
    """
    file: Path = arguments.assistant
    size = file.stat().st_size
    if size > MAX_BYTES:
        raise FileError(
            f"{file} is over {MAX_BYTES // 10**6} MB, the limit for an assistant.",
            reason="too-long",
            size=size,
            limit=MAX_BYTES,
            unit="bytes",
        )
    folder = Path(tempfile.mkdtemp(prefix="rwkv-web-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

    try:
        assistant = parse_json(decode_text(file.read_bytes(), str(file)))
        if assistant["format"] != FORMAT or assistant["version"] != VERSION:
            raise _unreadable(file)
        options = _reply_options(assistant) | await _model_options(assistant, folder)
        if assistant.get("model"):
            arguments.model = _find_model(assistant["model"], arguments.model, file)
    except OptionError as error:
        raise FileError(f"In {file}, ", error.message, file=str(file)) from None
    except (ValueError, TypeError, LookupError, AttributeError):  # JSON of another shape
        raise _unreadable(file) from None

    if options["state"] and getattr(arguments, "layout", None) and not arguments.state:
        raise OptionError(
            Option("layout"),
            f" would also apply to the state in {file}, which has its own. Leave it out, or give ",
            Option("state"),
            " too.",
        )
    for name, value in options.items():
        if getattr(arguments, name, None) is None:
            setattr(arguments, name, value)


def _unreadable(file: Path) -> FileError:
    return FileError(
        f"{file} is not an assistant that this rwkv-web can read. Export it again.", file=str(file)
    )


def _reply_options(assistant: dict[str, Any]) -> dict[str, Any]:
    """The title, the system prompt and the settings of replies, each checked."""
    defaults = assistant.get("defaults", {})
    options: dict[str, Any] = {
        name: read_setting(name, str(defaults[name])) for name in SETTINGS if name in defaults
    }
    options["stop"] = defaults.get("stop")
    read_stops(options["stop"])  # only to check them

    reader = OptionReader(assistant)
    options["title"] = reader.text("name")
    options["system"] = reader.text("system", "")
    return options


async def _model_options(assistant: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The options that change the model, with their files unpacked into `folder`."""
    adapters = []
    for number, stored in enumerate(assistant.get("lora", [])):
        adapter = {key: stored[key] for key in ("alpha", "strength", "blend") if key in stored}
        adapter["source"] = _unpack(stored, folder / f"lora-{number}")
        adapters.append(adapter)

    state = assistant.get("state")
    tokenizer = assistant.get("tokenizer")
    if tokenizer not in (None, "world", "bytes"):
        tokenizer = _unpack(tokenizer, folder / "tokenizer")
    return {
        "quant": OptionReader(assistant).choice("quant", "none", QUANTS),
        "lora": adapters or None,
        "lora_alpha": assistant.get("loraAlpha"),
        "state": await _unpack_state(state, folder / "state") if state else None,
        "tokenizer": tokenizer,
    }


async def _unpack_state(stored: dict[str, Any], folder: Path) -> Path:
    """Write out a state. One that does not show its layout is converted to a file that does."""
    path = _unpack(stored, folder)
    try:
        await open_tuned_state(path)
    except RwkvError as error:  # any other is reported when the state is loaded
        if error.reason == "layout-needed":
            # Version 0.1.0 stored no layout, and went by the file's name.
            by_name = "canonical" if path.suffix.lower() == ".safetensors" else "web-rwkv"
            converted = folder / "converted" / f"{path.stem}.pth"
            await convert(path, converted, layout=stored.get("layout") or by_name)
            return converted
    return path


def _unpack(stored: dict[str, Any], folder: Path) -> Path:
    """Write out an adapter, a state or a vocabulary. Give its one file, or its folder."""
    folder.mkdir()
    paths = []
    for file in stored["files"]:
        path = folder / _safe_name(file["name"])
        path.write_bytes(base64.b64decode(file["data"], validate=True))
        paths.append(path)
    return folder if len(paths) > 1 else paths[0]


def _safe_name(name: str) -> str:
    """A file name that cannot lead out of its folder. Shortening it keeps its ending."""
    name = re.sub(r"[^\w .-]", "_", name)[-MAX_NAME_LENGTH:]
    return name.strip(". ") or "file"


def _find_model(model: dict[str, Any], given: str | Path | None, assistant: Path) -> str | Path:
    """The assistant's model: the one `given` as --model, or the one beside it, or the hub's."""
    if isinstance(given, str):  # a URL or a catalogue name
        return given
    name = model["name"]
    files = model["files"]
    found = given or _find_beside(assistant, [name, files[0]["name"]])

    if len(files) > 1 and not (found and found.is_dir()):
        names = some_of(file["name"] for file in files)
        raise FileError(
            f"{assistant} needs the model {name}: {names}. Name their folder with --model."
        )
    if found is None:
        if is_url(files[0].get("url")):
            return str(files[0]["url"])
        raise FileError(f"{assistant} needs the model {name}. Name its file with --model.")

    for file in files:
        path = found / Path(file["name"]).name if found.is_dir() else found
        if _sha256(path) != file["sha256"]:
            raise FileError(
                f"{path} is not of the {name} that {assistant} was made with: its SHA-256 differs. "
                "Name that model with --model.",
                reason="wrong-model",
                file=str(assistant),
            )
    return found


def _find_beside(assistant: Path, names: list[str]) -> Path | None:
    for name in names:
        path = assistant.with_name(_safe_name(name))
        if path.exists():
            return path
    return None


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
