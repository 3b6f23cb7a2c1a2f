"""The tokenizer that a `tokenizer.json` describes.

It gives the ids that the `tokenizers` package gives, or the file is refused when it is read. A text
goes through added tokens, normalizers, pre-tokenizers, the model and the post-processor.
"""

import re
from collections.abc import Callable, Sequence

from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.errors import OptionError
from rwkv_web.text.tokenizers import special_tokens
from rwkv_web.text.tokenizers.base import Tokenizer, utf8
from rwkv_web.text.tokenizers.huggingface.added_tokens import AddedTokens, Part
from rwkv_web.text.tokenizers.huggingface.bpe import BytePairEncoder
from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    refuse_others,
    steps,
)
from rwkv_web.text.tokenizers.huggingface.decoders import read_decoder
from rwkv_web.text.tokenizers.huggingface.normalizers import normalizer
from rwkv_web.text.tokenizers.huggingface.post_processors import surrounding_ids
from rwkv_web.text.tokenizers.huggingface.pre_tokenizers import cuts_at_line_ends, pre_tokenizer
from rwkv_web.text.tokenizers.huggingface.word_piece import WordPieceEncoder, as_word_piece
from rwkv_web.text.tokenizers.world_format import list_by_id

_SECTIONS = ("added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor", "decoder")
_LONG_WORD = 1000  # characters, past which the work pauses within a word too


class JsonTokenizer(Tokenizer):
    """A tokenizer made from a parsed `tokenizer.json`, and the checksum of that whole file."""

    def __init__(self, name: str, file: Component, checksum: int) -> None:
        file = as_word_piece(file)
        refuse_others(file, "version", *_SECTIONS)
        self._encode_word = _word_encoder(file["model"])
        normalizers = steps(file.get("normalizer"), "normalizers")
        pre_tokenizers = steps(file.get("pre_tokenizer"), "pretokenizers")
        self._normalizers = [normalizer(step) for step in normalizers]
        self._pre_tokenizers = [pre_tokenizer(step) for step in pre_tokenizers]
        self._opening, self._closing = surrounding_ids(file.get("post_processor"))
        self._decoder = read_decoder(file.get("decoder"), pre_tokenizers)

        # An added token is looked for either in the raw text or in the normalized text.
        added = file.get("added_tokens") or []
        raw = {entry["content"]: entry for entry in added if not entry["normalized"]}
        normalized = {self._normalize(e["content"]): e for e in added if e["normalized"]}
        self._raw_tokens = AddedTokens(raw)
        self._normalized_tokens = AddedTokens(normalized)

        self._cuts_at_line_ends = bool(pre_tokenizers) and cuts_at_line_ends(pre_tokenizers[0])
        self._splits_at_turns = (
            self._cuts_at_line_ends
            and not _can_move_line_ends(normalizers, pre_tokenizers[0])
            and not any(re.search("(^|\n)[A-Za-z]", text) for text in (*raw, *normalized))
        )

        vocabulary = file["model"]["vocab"]
        token_bytes = self._bytes_by_id(vocabulary, raw | normalized)
        if not all(token in token_bytes for token in (*self._opening, *self._closing)):
            raise ValueError("its post-processor adds an id that is not in its vocabulary")
        super().__init__(name, list_by_id(token_bytes), self._special_tokens(vocabulary, added))
        self.fingerprint = f"tokenizer.json-{checksum:08x}"

    @property
    def matches_longest(self) -> bool:
        """Whether it looks for longest matches, whose cost grows with its longest token."""
        return isinstance(self._encode_word, WordPieceEncoder)

    @property
    def splits_at_turns(self) -> bool:
        return self._splits_at_turns

    def encode(self, text: str) -> list[int]:
        return self.encode_part(text, first=True, last=True)

    def encode_part(self, text: str, first: bool, last: bool) -> list[int]:
        return run_to_end(self.encode_pausably(text, first, last))

    def encode_pausably(
        self, text: str, first: bool = True, last: bool = True
    ) -> Pausable[list[int]]:
        tokens = list(self._opening) if first else []
        parts = yield from self._words_within(text, first, last)
        for part in parts:
            if isinstance(part, int):
                tokens.append(part)
            else:
                tokens += yield from self._word_ids(part)
            yield
        return tokens + self._closing if last else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        text = super().decode(tokens)
        return text.removeprefix(" ") if self._decoder.is_spaced else text

    def _bytes_by_id(
        self, vocabulary: dict[str, int], added: dict[str, Component]
    ) -> dict[int, bytes]:
        decoder = self._decoder
        by_id = {token: decoder.token_bytes(spelling) for spelling, token in vocabulary.items()}
        for spelling, entry in added.items():
            by_id[entry["id"]] = b"" if entry["special"] else decoder.added_token_bytes(spelling)
        return by_id

    def _special_tokens(self, vocabulary: dict[str, int], added: list[Component]) -> dict[int, str]:
        flagged = {entry["id"]: entry["content"] for entry in added if entry["special"]}
        if flagged or not self._decoder.is_spaced:
            return flagged
        # A word list that was made by hand flags nothing.
        return {token: w for w, token in vocabulary.items() if special_tokens.looks_special(w)}

    def _words_within(self, text: str, first: bool, last: bool) -> Pausable[list[Part]]:
        """The words that a part has within a longer text.

        Words depend on their neighbours. So a line end stands in for the text before the part and
        a letter for the text after it, and the words that those make are dropped again.
        """
        if not self._cuts_at_line_ends:  # the stand-ins would become part of a word
            return (yield from self._words(text))
        words = yield from self._words(("" if first else "\n") + text + ("" if last else "A"))
        if not last:
            words = words[:-1]
        if not first:
            words_of_line_end = len(run_to_end(self._words("\nA"))) - 1
            words = words[words_of_line_end:]
        return words

    def _words(self, text: str) -> Pausable[list[Part]]:
        """The text's words, and the ids of the added tokens among them."""
        parts = self._raw_tokens.split(utf8(text).decode())
        parts = yield from _split_each(parts, self._normalize_and_split)
        for split in self._pre_tokenizers:
            parts = yield from _split_each(parts, split)
        return parts

    def _normalize_and_split(self, text: str) -> list[Part]:
        return self._normalized_tokens.split(self._normalize(text))

    def _normalize(self, text: str) -> str:
        for normalize in self._normalizers:
            text = normalize(text)
        return text

    def _word_ids(self, word: str) -> Pausable[list[int]]:
        encoder = self._encode_word
        try:
            if len(word) > _LONG_WORD and isinstance(encoder, BytePairEncoder | WordPieceEncoder):
                return (yield from encoder.pausably(word))
            return encoder(word)
        except KeyError:
            raise OptionError(
                f"The text holds {word!r:.40}, for which the {self.name} tokenizer has no "
                "token, nor one for unknown words. Remove it, or choose another tokenizer."
            ) from None


def _split_each(parts: list[Part], split: Callable[[str], Sequence[Part]]) -> Pausable[list[Part]]:
    """Apply `split` to the parts that are text, and drop those that come out empty."""
    result: list[Part] = []
    for part in parts:
        if isinstance(part, int):
            result.append(part)
        else:
            result += split(part)
            yield
    return [part for part in result if part != ""]


def _can_move_line_ends(normalizers: list[Component], first_pre_tokenizer: Component) -> bool:
    """Whether normalizing may remove a line end, or make it a space that joins the next word."""
    kinds = {step["type"] for step in normalizers}
    if "BertNormalizer" in kinds and first_pre_tokenizer["type"] == "ByteLevel":
        return True
    return "Strip" in kinds or "Replace" in kinds


def _word_encoder(model: Component) -> Callable[[str], list[int]]:
    """The function from a word to its ids that the file's model stands for."""
    match model.get("type") or _unnamed_type(model):
        case "BPE":
            return BytePairEncoder(model)
        case "WordPiece":
            return WordPieceEncoder(model)
        case "WordLevel":
            refuse_others(model, "vocab", "unk_token")
            ids, unknown = model["vocab"], str(model["unk_token"])
            return lambda word: [ids[word if word in ids else unknown]]
        case other:
            raise UnsupportedTokenizerError(f"a {other} model")


def _unnamed_type(model: Component) -> str:
    """The type of a model in an old file, which names none."""
    if "merges" in model:
        return "BPE"
    return "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"
