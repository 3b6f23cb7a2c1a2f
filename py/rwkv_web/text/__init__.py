"""Tokenizers, sampling, chat templates and stop rules. Nothing here knows a model."""

from rwkv_web.text.choosing import choose_tokenizer
from rwkv_web.text.tokenizers import Tokenizer

__all__ = ["Tokenizer", "choose_tokenizer"]
