"""The file of /save and /load: `{"format": "rwkv-web-chat", "version": 1, "messages": [...]}`.

The messages have OpenAI's shape, so the page imports the file too.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from rwkv_web.decoding import decode_text
from rwkv_web.errors import FileError, OptionError
from rwkv_web.safe_json import parse_json
from rwkv_web.serving.requests import read_messages
from rwkv_web.sources.sinks import file_sink
from rwkv_web.text.templates import ChatMessage

FORMAT = "rwkv-web-chat"
VERSION = 1
MAX_BYTES = 32 << 20  # more than the longest chat that a request may hold


def openai_messages(messages: Sequence[ChatMessage]) -> list[dict[str, str]]:
    """The messages in the shape that a request and a saved chat hold them in."""
    result = []
    for message in messages:
        fields = {"role": message.role, "content": message.content}
        if message.thought:
            fields["reasoning_content"] = message.thought
        result.append(fields)
    return result


async def write_chat(path: Path, messages: Sequence[ChatMessage], overwrite: bool) -> None:
    chat = {"format": FORMAT, "version": VERSION, "messages": openai_messages(messages)}
    text = json.dumps(chat, ensure_ascii=False, indent=2) + "\n"
    with file_sink(path, overwrite) as sink:
        # A lone surrogate from a loaded file is written as it was there, as an escape of JSON's.
        await sink.write(text.encode(errors="backslashreplace"))


def read_chat(path: Path) -> list[ChatMessage]:
    """The messages of a saved chat, of a bare list of OpenAI's messages, or of a request."""
    chat = _read_json(path)
    if not isinstance(chat, dict):
        chat = {"messages": chat}
    file_format = chat.get("format", FORMAT)
    if file_format != FORMAT:
        raise FileError(f"{path} has the format {file_format!r:.40}. Name a file that /save wrote.")
    version = chat.get("version", VERSION)
    if version != VERSION:
        raise FileError(
            f"{path} is a chat of version {version!r:.40}, and this rwkv-web reads version "
            f"{VERSION}. Update rwkv-web."
        )
    try:
        return read_messages(chat.get("messages"))
    except OptionError as error:
        raise FileError(f"{path} is not a chat that can be loaded: ", error.message) from None


def _read_json(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(
            f"Cannot read {path}: {error.strerror}.", reason="unreadable", file=str(path)
        ) from None
    if len(data) > MAX_BYTES:
        raise FileError(
            f"{path} is over {MAX_BYTES >> 20} MiB, so it is not a saved chat.",
            reason="too-long",
            size=path.stat().st_size,
            limit=MAX_BYTES,
            unit="bytes",
        )
    try:
        return parse_json(decode_text(data, str(path)))
    except ValueError as error:
        raise FileError(f"{path} is not a saved chat, which is JSON: {error}.") from None
