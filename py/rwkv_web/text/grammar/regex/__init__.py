"""Regular expressions as grammar rules.

`parser` reads a pattern, `automata` makes it deterministic, and `compiler` spells it in bytes.
"""

from rwkv_web.text.grammar.regex.automata import matches
from rwkv_web.text.grammar.regex.compiler import text_rule
from rwkv_web.text.grammar.regex.parser import PatternError, UnsupportedPatternError, escape, parse

__all__ = ["PatternError", "UnsupportedPatternError", "escape", "matches", "parse", "text_rule"]
