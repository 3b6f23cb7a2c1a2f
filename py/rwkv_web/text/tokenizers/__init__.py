"""Tokenizers: text to token ids and back, and the choice of one for a model."""

from rwkv_web.text.tokenizers.base import NO_TEXT, ByteTokenizer, Tokenizer, utf8
from rwkv_web.text.tokenizers.longest_match import LongestMatchTokenizer
from rwkv_web.text.tokenizers.selection import choose_tokenizer
from rwkv_web.text.tokenizers.world import world_tokenizer

__all__ = [
    "NO_TEXT",
    "ByteTokenizer",
    "LongestMatchTokenizer",
    "Tokenizer",
    "choose_tokenizer",
    "utf8",
    "world_tokenizer",
]
