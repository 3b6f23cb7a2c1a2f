"""Moved to `text.grammar.masks`."""

from rwkv_web.text.grammar.masks import Constraint, Masks

__all__ = ["Constraint", "Masks"]
