"""A chat as a file: `{"format": "rwkv-web-chat", "version": 1, "messages": [...]}`.

The messages have OpenAI's shape, so the page imports the file too.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from rwkv_web.errors import FileError, OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.requests import read_messages
from rwkv_web.sources.sinks import file_sink
from rwkv_web.text.templates import Message

FORMAT, VERSION = "rwkv-web-chat", 1
MAX_BYTES = 32 << 20  # more than the longest chat that a request may hold


def typed_path(text: str) -> Path:
    """File managers put quotes round a path that is copied or dropped."""
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if "\0" in text:
        raise OptionError("A file's name cannot hold a NUL character.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (leaves "~name" alone)


def as_json(messages: Sequence[Message]) -> list[dict[str, str]]:
    return [
        {"role": message.role, "content": message.content}
        | ({"reasoning_content": message.thought} if message.thought else {})
        for message in messages
    ]


async def write_chat(path: Path, messages: Sequence[Message], overwrite: bool) -> None:
    if os.path.isfile(path) and not overwrite:  # noqa: PTH113 (false for any bad name)
        raise FileError(f"{path} exists already. Choose another name, or replace it with /save!")
    chat = {"format": FORMAT, "version": VERSION, "messages": as_json(messages)}
    text = json.dumps(chat, ensure_ascii=False, indent=2) + "\n"
    with file_sink(path, overwrite) as sink:
        await sink.write(text.encode(errors="backslashreplace"))


def read_chat(path: Path) -> list[Message]:
    """Also reads a bare list of OpenAI's messages, or a request that holds one."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"{path} is over {MAX_BYTES >> 20} MiB, so it is not a saved chat.")
    try:
        chat = parse_json(data)
    except UnicodeDecodeError:
        raise FileError(
            f"{path} is not a saved chat, or its encoding is not UTF-8. Save one in GBK as UTF-8."
        ) from None
    except ValueError as error:
        raise FileError(f"{path} is not a saved chat, which is JSON: {error}.") from None
    if not isinstance(chat, dict):
        chat = {"messages": chat}
    if (kind := chat.get("format", FORMAT)) != FORMAT:
        raise FileError(f"{path} has the format {kind!r:.40}. Name a file that /save wrote.")
    if (version := chat.get("version", VERSION)) != VERSION:
        raise FileError(
            f"{path} is a chat of version {version!r:.40}, and this rwkv-web reads version "
            f"{VERSION}. Update rwkv-web."
        )
    try:
        return read_messages(chat.get("messages"))
    except OptionError as error:
        raise FileError(f"{path} is not a chat that can be loaded: {error}") from None
