"""Byte-level BPE from a Hugging Face `tokenizer.json`, as the Pile models use (GPT-NeoX-20B)."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush
from typing import Any

from rwkv_web.text.packing import list_by_id
from rwkv_web.text.tokenizers import Tokenizer, utf8

# GPT-2's word pattern. `re` has no Unicode categories, so it runs on ASCII stand-ins.
_WORD = re.compile(
    r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?[0-9]+| ?[^\sA-Za-z0-9]+|\s+(?!\S)|\s+", re.ASCII
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")

# The file spells each byte as a visible character: itself where it is one, else U+0100 onwards.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}


class BpeTokenizer(Tokenizer):
    def __init__(self, name: str, description: dict[str, Any]) -> None:
        _check_supported(description)
        vocabulary: dict[str, int] = description["model"]["vocab"]
        added = description.get("added_tokens") or []
        pieces = {
            entry["id"]: b"" if entry["special"] else utf8(entry["content"]) for entry in added
        }
        for spelling, token in vocabulary.items():
            if token not in pieces:
                pieces[token] = bytes(map(_BYTE_OF.__getitem__, spelling))
        special = {entry["id"]: entry["content"] for entry in added if entry["special"]}
        super().__init__(name, list_by_id(pieces), special)

        self._byte_ids = {byte: vocabulary[c] for c, byte in _BYTE_OF.items() if c in vocabulary}
        self._merges: dict[tuple[int, int], tuple[int, int]] = {}  # pair -> (rank, merged id)
        for rank, merge in enumerate(description["model"]["merges"]):
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            self._merges[vocabulary[left], vocabulary[right]] = rank, vocabulary[left + right]
        self._normalizes = description.get("normalizer") is not None
        self._added_raw = _AddedTokens([entry for entry in added if not entry["normalized"]])
        self._added_normalized = _AddedTokens([entry for entry in added if entry["normalized"]])
        self._encode_word = lru_cache(maxsize=8192)(self._merge)

    @property
    def parts_at_turns(self) -> bool:
        return False

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for stretch, raw_token in self._added_raw.split(utf8(text).decode()):
            normalized = unicodedata.normalize("NFC", stretch) if self._normalizes else stretch
            for plain, added_token in self._added_normalized.split(normalized):
                for word in _WORD.finditer(_NOT_ASCII.sub(_stand_in, plain)):
                    tokens += self._encode_word(plain[word.start() : word.end()])
                tokens += added_token
            tokens += raw_token
        return tokens

    def _merge(self, word: str) -> list[int]:
        """Join the best-ranked pair until none is left. A heap keeps a long word near linear."""
        try:
            tokens = [self._byte_ids[byte] for byte in word.encode()]
        except KeyError as error:
            raise self._no_token_for(error.args[0]) from None
        tokens.append(-1)  # -1 ends the word, and marks the places that a merge has emptied
        before, after = list(range(-1, len(tokens))), list(range(1, len(tokens) + 1))
        heap: list[tuple[tuple[int, int], int]] = []

        def merge_at(place: int) -> tuple[int, int] | None:
            return self._merges.get((tokens[place], tokens[after[place]]))

        def offer(place: int) -> None:
            if place >= 0 and (merge := merge_at(place)):
                heappush(heap, (merge, place))

        for place in range(len(tokens) - 1):
            offer(place)
        while heap:
            merge, place = heappop(heap)
            if merge_at(place) == merge:
                tokens[place], tokens[after[place]] = merge[1], -1
                after[place] = after[after[place]]
                before[after[place]] = place
                offer(before[place])
                offer(place)
        return [token for token in tokens if token >= 0]


class _AddedTokens:
    """Tokens that are cut out of the text whole, longest first, before words are found."""

    def __init__(self, entries: list[dict[str, Any]]) -> None:
        self._ids = {entry["content"]: entry["id"] for entry in entries if entry["content"]}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def split(self, text: str) -> Iterator[tuple[str, list[int]]]:
        """Each stretch of plain text, with the added token that follows it, if one does."""
        start = 0
        for match in self._pattern.finditer(text):
            yield text[start : match.start()], [self._ids[match.group()]]
            start = match.end()
        yield text[start:], []


def _stand_in(match: re.Match[str]) -> str:
    if match.group().isspace():
        return "\t"
    return {"L": "a", "N": "0"}.get(unicodedata.category(match.group())[0], "!")


def _check_supported(description: dict[str, Any]) -> None:
    model = description["model"]
    words = description.get("pre_tokenizer") or {}
    normalizer = description.get("normalizer") or {"type": "NFC"}
    unsupported = {
        f"a {model.get('type')} model": model.get("type", "BPE") != "BPE",
        f"the {normalizer['type']} normalizer": normalizer["type"] != "NFC",
        f"the {words.get('type')} pre-tokenizer": words.get("type") != "ByteLevel",
        "add_prefix_space": words.get("add_prefix_space"),
        "use_regex: false": not words.get("use_regex", True),
    }
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
        unsupported[key] = model.get(key)
    for key in ("lstrip", "rstrip", "single_word"):
        unsupported[key] = any(entry.get(key) for entry in description.get("added_tokens") or [])
    for feature, used in unsupported.items():
        if used:
            raise ValueError(f"it uses {feature}, and only GPT-NeoX's kind of BPE is supported")
