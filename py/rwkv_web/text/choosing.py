"""Moved to `text.tokenizers`."""

from rwkv_web.text.tokenizers import choose_tokenizer

__all__ = ["choose_tokenizer"]
