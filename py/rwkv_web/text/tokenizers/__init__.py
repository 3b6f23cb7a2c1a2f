"""Tokenizers: text to token ids and back, and the choice of one for a model."""

from rwkv_web.text.tokenizers.base import (
    NO_TEXT,
    ByteTokenizer,
    LongestMatchTokenizer,
    Tokenizer,
    utf8,
    world_tokenizer,
)
from rwkv_web.text.tokenizers.selection import choose_tokenizer

__all__ = [
    "NO_TEXT",
    "ByteTokenizer",
    "LongestMatchTokenizer",
    "Tokenizer",
    "choose_tokenizer",
    "utf8",
    "world_tokenizer",
]
