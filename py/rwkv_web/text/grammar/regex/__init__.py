"""Regular expressions as grammar rules: parsed, made deterministic, then spelt in bytes."""

from rwkv_web.text.grammar.regex.automata import matches
from rwkv_web.text.grammar.regex.parser import PatternError, UnsupportedPatternError, escape, parse
from rwkv_web.text.grammar.regex.spelling import text_rule

__all__ = ["PatternError", "UnsupportedPatternError", "escape", "matches", "parse", "text_rule"]
