"""Regular expressions as grammar rules.

`parser` reads a pattern, `automata` makes it deterministic, and `compiler` spells it in bytes.
"""

from rwkv_web.text.grammar.regex.automata import Matcher
from rwkv_web.text.grammar.regex.compiler import text_rule
from rwkv_web.text.grammar.regex.parser import PatternError, UnsupportedPatternError, escape, parse

__all__ = ["Matcher", "PatternError", "UnsupportedPatternError", "escape", "parse", "text_rule"]
