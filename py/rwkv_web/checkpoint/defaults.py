"""A file's own defaults for replies: a JSON object in its metadata, such as
`{"version": 1, "template": "chat", "temperature": 0}`.

A model may state any option. An adapter or a tuned state states the chat format that it was
trained in, which then replaces the model's. Values are checked where they are used, in `serving`.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rwkv_web.errors import FileError
from rwkv_web.safe_json import parse_json

DEFAULTS_KEY = "rwkv_web.defaults"
VERSION = 1
CHAT_FORMAT = ("template", "thinking")

Metadata = Mapping[str, str]


def read_defaults(metadata: Metadata) -> dict[str, Any]:
    """The options that a file's metadata states, unchecked."""
    if DEFAULTS_KEY not in metadata:
        return {}
    try:
        stored = parse_json(metadata[DEFAULTS_KEY])
    except ValueError as error:
        raise unusable_defaults(str(error)) from None
    if not isinstance(stored, dict):
        raise unusable_defaults("its value must be an object")
    if stored.pop("version", None) != VERSION:
        raise unusable_defaults(f"it is not of version {VERSION}, so it may need a newer rwkv-web")
    return {name: value for name, value in stored.items() if value is not None}


def defaults_metadata(defaults: Mapping[str, Any]) -> dict[str, str]:
    """The metadata that states these options. Empty if there are none."""
    if not defaults:
        return {}
    return {DEFAULTS_KEY: json.dumps({"version": VERSION, **defaults})}


def with_chat_format_of(tunes: Iterable[Metadata], model: Metadata) -> dict[str, str]:
    """A model's metadata, with the chat format that its adapters or state were trained in.

    `tunes` holds their metadata in the order of applying. The last to state an option decides it.
    """
    chat_format: dict[str, Any] = {}
    for tune in tunes:
        stated = read_defaults(tune)
        chat_format |= {name: stated[name] for name in CHAT_FORMAT if name in stated}
    if not chat_format:
        return dict(model)
    return {**model, **defaults_metadata(read_defaults(model) | chat_format)}


def unusable_defaults(cause: str) -> FileError:
    """The error for defaults that cannot be read, or that hold a wrong value."""
    return FileError(
        f"The file's {DEFAULTS_KEY} metadata cannot be used: {cause.rstrip('.')}. "
        "Correct or remove it."
    )
