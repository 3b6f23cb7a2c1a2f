"""The added tokens of a `tokenizer.json`, which are cut out of a text before its words are."""

import re
from collections.abc import Iterator

from rwkv_web.text.tokenizers.huggingface.characters import SPACES, is_word_character
from rwkv_web.text.tokenizers.huggingface.components import Component, refuse_others

Part = str | int  # text, or the id of an added token

_OPTIONS = ("id", "content", "special", "normalized", "lstrip", "rstrip", "single_word")
_SPACE_RUN = re.compile(f"[{SPACES}]*")
_MATCH_NOTHING = "(?!)"


class AddedTokens:
    """A finder of added tokens, given their entries by spelling. The longest match wins."""

    def __init__(self, entries: dict[str, Component]) -> None:
        for entry in entries.values():
            refuse_others(entry, *_OPTIONS)
        self._entries = entries
        longest_first = sorted(filter(None, entries), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or _MATCH_NOTHING)

    def split(self, text: str) -> list[Part]:
        """The added tokens in the text, and the text between them."""
        return [part for part in self._parts(text) if part != ""]

    def _parts(self, text: str) -> Iterator[Part]:
        done = 0
        for match in self._pattern.finditer(text):
            entry = self._entries[match[0]]
            start, end = match.span()
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            if entry.get("single_word") and any(map(is_word_character, neighbours)):
                continue
            before = text[done:start]
            yield before.rstrip(SPACES) if entry.get("lstrip") else before
            yield entry["id"]
            spaces = _SPACE_RUN.match(text, max(done, end)) if entry.get("rstrip") else None
            done = spaces.end() if spaces else end
        yield text[done:]
