"""Tokenizers, sampling, chat templates and stop rules. Nothing here knows a model."""

from rwkv_web.text.choosing import choose_tokenizer
from rwkv_web.text.tokenizers import END_OF_TEXT, Tokenizer

__all__ = ["END_OF_TEXT", "Tokenizer", "choose_tokenizer"]
