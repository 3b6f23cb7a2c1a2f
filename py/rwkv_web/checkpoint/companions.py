"""Finds the config and the vocabulary among the files that came with a model's weights.

They are told by their content, since a Blob has no name.
"""

import re
from collections.abc import Sequence
from typing import Any

from rwkv_web.formats.folders import read_json
from rwkv_web.formats.sniff import read_head, read_text_head
from rwkv_web.sources import Source
from rwkv_web.sources.source import UNNAMED

# How each kind of vocabulary in text starts, in order of preference.
_TEXT_VOCABULARIES = (
    rb"\s*\d+ b?['\"][^\r\n]*['\"] \d+ *[\r\n]",  # the World text file
    rb'\s*\{\s*"\d+"\s*:\s*["\[]',  # web-rwkv's JSON
    rb'\s*\{.*"(added_tokens"\s*:\s*\[|pre_tokenizer"|type"\s*:\s*"(BPE|WordPiece)")',  # tokenizers
)
# rwkv7.c's vocabulary: a u32 count, an empty token, then the score and length of a one-byte token.
_RWKV7C_VOCABULARY = rb"...\0{9}\x01\0\0\0\x01\0\0\0"
_RWKV7C_HEAD_BYTES = 20
# The page sorts dropped files by these, so they must be valid in JavaScript too.
VOCABULARY_SIGNATURES = [*_TEXT_VOCABULARIES, _RWKV7C_VOCABULARY]
_DAMAGED_WORLD_VOCABULARY = rb"\s*\d+ b?['\"]"


async def find_config(sources: Sequence[Source]) -> dict[str, Any]:
    """The contents of a Hugging Face `config.json`, or an empty table."""
    for source in sources:
        if await _is_config(source):
            return await read_json(source)
    return {}


async def _is_config(source: Source) -> bool:
    name = source.name.lower()
    if name == "config.json":
        return True
    if source.name != UNNAMED and "config" not in name:
        return False
    return b'"model_type"' in await read_text_head(source)


async def find_vocabulary(sources: Sequence[Source]) -> Source | None:
    """The file that holds a vocabulary, if one does."""
    heads = {source: await read_text_head(source) for source in sources}
    for pattern in _TEXT_VOCABULARIES:
        for source, head in heads.items():
            if re.match(pattern, head, re.DOTALL):
                return source
    for source in sources:
        if re.match(_RWKV7C_VOCABULARY, await read_head(source, _RWKV7C_HEAD_BYTES), re.DOTALL):
            return source
    # A damaged one is still handed on, so that its fault is reported.
    for source, head in heads.items():
        is_named_as_one = source.name.lower().endswith("tokenizer.json")
        if is_named_as_one or re.match(_DAMAGED_WORLD_VOCABULARY, head):
            return source
    return None
