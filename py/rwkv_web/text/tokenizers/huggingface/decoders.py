"""The decoders of a `tokenizer.json`, which say what bytes each token stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rwkv_web.text.tokenizers.base import utf8
from rwkv_web.text.tokenizers.huggingface import byte_level
from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    refuse_others,
    steps,
)

# What the WordPiece decoder's `cleanup` replaces in each token, in this order.
_CLEANUP = {
    **{" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m"},
    **{" do not": " don't", " 's": "'s", " 've": "'ve", " 're": "'re"},
}


@dataclass(frozen=True)
class Decoder:
    """The bytes of a token, which do not depend on its neighbours, so that text can stream."""

    token_bytes: Callable[[str], bytes]
    added_token_bytes: Callable[[str], bytes] = utf8
    is_spaced: bool = False  # whether a word brings a space before it, which a whole text drops


def read_decoder(description: Component | None, pre_tokenizers: list[Component]) -> Decoder:
    """The decoder that a file names or, if it names none, the one that suits its spellings."""
    listed = steps(description, "decoders")
    if not listed:
        # Without their decoder, byte-level spellings would be shown in place of the text.
        if any(step["type"] == "ByteLevel" for step in pre_tokenizers):
            return Decoder(byte_level.token_bytes)
        return Decoder(_spaced, _spaced, is_spaced=True)

    first, *others = listed
    for step in others:
        if step["type"] != "Fuse":
            raise UnsupportedTokenizerError(f"the {step['type']} decoder")
    match first["type"]:
        case "Fuse":
            return Decoder(utf8)
        case "ByteLevel":
            return Decoder(byte_level.token_bytes)
        case "WordPiece":
            refuse_others(first, "prefix", "cleanup")
            piece_bytes = partial(_word_piece, str(first["prefix"]), bool(first["cleanup"]))
            return Decoder(piece_bytes, piece_bytes, is_spaced=bool(first["prefix"]))
    raise UnsupportedTokenizerError(f"the {first['type']} decoder")


def _spaced(spelling: str) -> bytes:
    return b" " + utf8(spelling)


def _word_piece(prefix: str, cleanup: bool, spelling: str) -> bytes:
    """A piece with `prefix` continues a word. Any other starts one, after a space."""
    text = spelling.removeprefix(prefix) if spelling.startswith(prefix) else " " + spelling
    if cleanup:
        for old, new in _CLEANUP.items():
            text = text.replace(old, new)
    return utf8(text)
