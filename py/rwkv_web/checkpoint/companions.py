"""The files that come with weights. They are told by content, since a Blob has no name."""

import json
import re
from collections.abc import Sequence
from typing import Any

from rwkv_web.formats.files import read_json, start_of
from rwkv_web.sources import Source
from rwkv_web.sources.source import UNNAMED

HEAD_BYTES = 4096

_START = rb"\A\s*"
_VOCABULARIES = (  # in order of preference
    _START + rb"\d+ b?['\"]",  # the World text file
    _START + rb'\{\s*"\d+"\s*:\s*["\[]',  # web-rwkv's JSON
    _START + rb'\{.*"(added_tokens"\s*:\s*\[|pre_tokenizer"|type"\s*:\s*"BPE")',  # tokenizer.json
    rb"\A...\0{9}\x01\0\0\0\x01\0\0\0",  # rwkv7.c's: a count, an empty token, then a single byte
)


async def find_config(sources: Sequence[Source]) -> dict[str, Any]:
    """The contents of a Hugging Face `config.json`, or an empty table."""
    for source in sources:
        if source.name.lower() == "config.json" or (
            (source.name == UNNAMED or "config" in source.name.lower())
            and '"model_type"' in await start_of(source)
        ):
            return await read_json(source)
    return {}


async def find_vocabulary(sources: Sequence[Source]) -> Source | None:
    heads = {source: await _head(source) for source in sources}
    for pattern in _VOCABULARIES:
        for source, head in heads.items():
            if re.match(pattern, head, re.DOTALL):
                return source
    # A damaged one is still handed on, so that its fault is reported and not passed over.
    return next((s for s in sources if s.name.lower().endswith("tokenizer.json")), None)


async def _head(source: Source) -> bytes:
    """The start of the file: as UTF-8 with no mark if it is text, and otherwise as it is."""
    data = (await source.read(0, min(source.size, HEAD_BYTES))).tobytes()
    if bytes(4) in data:
        return data
    return data.decode(json.detect_encoding(data), "replace").encode()
