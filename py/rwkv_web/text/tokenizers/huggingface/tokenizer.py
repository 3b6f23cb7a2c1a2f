"""A Hugging Face `tokenizer.json`: added tokens, normalizers, words, then BPE or a word list.

It gives what the `tokenizers` package gives, which Pyodide lacks, or is refused when it is read.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from rwkv_web.errors import OptionError
from rwkv_web.text.tokenizers import special_tokens as markers
from rwkv_web.text.tokenizers.base import Tokenizer, utf8
from rwkv_web.text.tokenizers.huggingface import words
from rwkv_web.text.tokenizers.huggingface.bpe import BytePairs
from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    refuse_others,
    steps,
)
from rwkv_web.text.tokenizers.world_format import list_by_id

Part = str | int  # text, or the id of an added token

_SECTIONS = ("added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor", "decoder")
_ADDED_KEYS = ("id", "content", "special", "normalized", "lstrip", "rstrip", "single_word")
_SPACE_RUN = re.compile(f"[{words.SPACES}]*")


class JsonTokenizer(Tokenizer):
    """`checksum` is the file's: its every part bears on the ids."""

    def __init__(self, name: str, file: Component, checksum: int) -> None:
        refuse_others(file, "version", *_SECTIONS)
        self._encode_word = _word_encoder(file["model"])
        normalizers = list(steps(file.get("normalizer"), "normalizers"))
        splitters = list(steps(file.get("pre_tokenizer"), "pretokenizers"))
        self._normalizers = list(map(words.normalizer, normalizers))
        self._splitters = list(map(words.splitter, splitters))
        self._opening, self._closing = _frame(file.get("post_processor"))

        added = file.get("added_tokens") or []
        raw = {entry["content"]: entry for entry in added if not entry["normalized"]}
        normalized = {self._normalize(e["content"]): e for e in added if e["normalized"]}
        self._raw_tokens, self._normalized_tokens = _AddedTokens(raw), _AddedTokens(normalized)
        self._parts_at_turns = (
            any(map(words.ends_words_at_lines, splitters[:1]))
            and not any(step["type"] in ("Strip", "Replace") for step in normalizers)
            and not any(re.search("(^|\n)[A-Za-z]", text) for text in (*raw, *normalized))
        )

        decoder = _decoder(file.get("decoder"), splitters)
        self._spaced = decoder is None
        space = b" " * self._spaced
        spell = words.spelt_bytes if decoder == "ByteLevel" else utf8
        vocabulary = file["model"]["vocab"]
        token_bytes = {token: space + spell(spelling) for spelling, token in vocabulary.items()}
        for spelling, entry in (raw | normalized).items():
            token_bytes[entry["id"]] = b"" if entry["special"] else space + utf8(spelling)
        special = {entry["id"]: entry["content"] for entry in added if entry["special"]}
        if not special and self._spaced:  # a word list that was made by hand flags nothing
            special = {token: word for word, token in vocabulary.items() if markers.is_marker(word)}
        super().__init__(name, list_by_id(token_bytes), special)
        if not all(token in token_bytes for token in (*self._opening, *self._closing)):
            raise ValueError("its post-processor adds an id that is not in its vocabulary")
        self.fingerprint = f"tokenizer.json-{checksum:08x}"

    @property
    def parts_at_turns(self) -> bool:
        return self._parts_at_turns

    def encode(self, text: str) -> list[int]:
        return self.encode_part(text, first=True, last=True)

    def encode_part(self, text: str, first: bool, last: bool) -> list[int]:
        # Words depend on their neighbours, so a line end and a letter stand in for those.
        parts = self._parts(("" if first else "\n") + text + ("" if last else "A"))
        start = 0 if first else len(self._parts("\nA")) - 1
        tokens = list(self._opening if first else ())
        for part in parts[start : None if last else -1]:
            try:
                tokens += [part] if isinstance(part, int) else self._encode_word(part)
            except KeyError:
                raise OptionError(
                    f"The text holds {part!r:.40}, for which the {self.name} tokenizer has no "
                    "token, nor one for unknown words. Remove it, or choose another tokenizer."
                ) from None
        return tokens + self._closing if last else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        text = super().decode(tokens)
        return text.removeprefix(" ") if self._spaced else text

    def _parts(self, text: str) -> list[Part]:
        parts = self._raw_tokens.split(utf8(text).decode())
        parts = _each_text(parts, lambda text: self._normalized_tokens.split(self._normalize(text)))
        for split in self._splitters:
            parts = _each_text(parts, split)
        return parts

    def _normalize(self, text: str) -> str:
        for normalize in self._normalizers:
            text = normalize(text)
        return text


class _AddedTokens:
    """Tokens that are cut out of the text whole, longest first, before words are found."""

    def __init__(self, entries: dict[str, Component]) -> None:
        for entry in entries.values():
            refuse_others(entry, *_ADDED_KEYS)
        self._entries = entries
        longest_first = sorted(filter(None, entries), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def split(self, text: str) -> list[Part]:
        return [part for part in self._cut(text) if part != ""]

    def _cut(self, text: str) -> Iterator[Part]:
        done = 0
        for match in self._pattern.finditer(text):
            entry, (start, end) = self._entries[match[0]], match.span()
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            if entry.get("single_word") and any(map(words.is_word_character, neighbours)):
                continue
            yield text[done:start].rstrip(words.SPACES if entry.get("lstrip") else "")
            yield entry["id"]
            if entry.get("rstrip") and (spaces := _SPACE_RUN.match(text, max(done, end))):
                end = spaces.end()
            done = end
        yield text[done:]


def _each_text(parts: list[Part], split: Callable[[str], Sequence[Part]]) -> list[Part]:
    result: list[Part] = []
    for part in parts:
        if isinstance(part, int):
            result.append(part)
        else:
            result += split(part)
    return [part for part in result if part != ""]


def _word_encoder(model: Component) -> Callable[[str], list[int]]:
    kind = model.get("type") or ("BPE" if "merges" in model else "WordLevel")  # old files name none
    if kind == "BPE":
        return BytePairs(model)
    if kind != "WordLevel":
        raise UnsupportedTokenizerError(f"a {kind} model")
    refuse_others(model, "vocab", "unk_token")
    ids, unknown = model["vocab"], str(model["unk_token"])
    return lambda word: [ids[word if word in ids else unknown]]


def _frame(processor: Component | None) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a text."""
    opening: list[int] = []
    closing: list[int] = []
    for step in steps(processor, "processors"):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            opening, closing = [step["cls"][1], *opening], [*closing, step["sep"][1]]
        elif step["type"] == "TemplateProcessing":
            ids = [
                None if "Sequence" in item else step["special_tokens"][item["SpecialToken"]["id"]]
                for item in step["single"]
            ]
            if ids.count(None) != 1:
                raise UnsupportedTokenizerError("a TemplateProcessing without exactly one $A")
            place = ids.index(None)
            opening[:0] = [token for item in ids[:place] if item for token in item["ids"]]
            closing += [token for item in ids[place:] if item for token in item["ids"]]
        elif step["type"] != "ByteLevel":  # that one only moves offsets
            raise UnsupportedTokenizerError(f"the {step['type']} post-processor")
    return opening, closing


def _decoder(decoder: Component | None, splitters: list[Component]) -> str | None:
    """Either "ByteLevel", "Fuse" to join tokens as they are, or None to join them with spaces."""
    kinds = [str(step["type"]) for step in steps(decoder, "decoders")]
    for place, kind in enumerate(kinds):
        if kind != "Fuse" and (kind, place) != ("ByteLevel", 0):
            raise UnsupportedTokenizerError(f"the {kind} decoder")
    if kinds:
        return kinds[0]
    # A file that spells bytes and lacks their decoder would give those spellings for text.
    return "ByteLevel" if any(step["type"] == "ByteLevel" for step in splitters) else None
