"""JSON's syntax as grammar rules. White space, and nesting that no schema limits, are bounded."""

import json
import math
from functools import cache
from typing import Any

from rwkv_web.cooperative import Pausable
from rwkv_web.text.grammar.json_schema.numbers import NUMBER
from rwkv_web.text.grammar.rules import (
    Alternatives,
    Reference,
    Rule,
    between,
    either,
    literal,
    optional,
    repeat,
)
from rwkv_web.text.grammar.tries import Trie

MAX_FREE_DEPTH = 16  # of arrays and objects inside a value that may be anything
_MAX_INDENT = 24

NULL = literal(b"null")
BOOLEAN = either(literal(b"true"), literal(b"false"))

_INDENT = repeat((frozenset(b" \t"),), 0, _MAX_INDENT)
_SPACE = either((), literal(b" "), literal(b"\n") + _INDENT)
_HEX = frozenset(b"0123456789abcdefABCDEF")
_CONTINUATION = between(0x80, 0xBF)
# Exactly one code point: well-formed UTF-8, or an escape that is not half a surrogate pair.
_CHARACTER = either(
    (between(0x20, 0x7F) - frozenset(b'"\\'),),
    (between(0xC2, 0xDF), _CONTINUATION),
    (b"\xe0", between(0xA0, 0xBF), _CONTINUATION),
    (between(0xE1, 0xEF) - {0xED}, _CONTINUATION, _CONTINUATION),
    (b"\xed", between(0x80, 0x9F), _CONTINUATION),
    (b"\xf0", between(0x90, 0xBF), _CONTINUATION, _CONTINUATION),
    (between(0xF1, 0xF3), _CONTINUATION, _CONTINUATION, _CONTINUATION),
    (b"\xf4", between(0x80, 0x8F), _CONTINUATION, _CONTINUATION),
    (b"\\", frozenset(b'"\\/bfnrt')),
    (b"\\u", _HEX - frozenset(b"dD"), _HEX, _HEX, _HEX),
    (b"\\u", frozenset(b"dD"), frozenset(b"01234567"), _HEX, _HEX),
)


def quoted(contents: Rule) -> Rule:
    return (b'"', *contents, b'"')


_ANY_STRING = quoted(repeat(_CHARACTER, 0, math.inf))  # one rule, so that its masks are shared


def string(least: int = 0, most: float = math.inf) -> Rule:
    """The rule for any string of `least` to `most` characters."""
    if least == 0 and most == math.inf:
        return _ANY_STRING
    return quoted(repeat(_CHARACTER, least, most))


class JsonLayout:
    """Rules for arrays and objects, with the white space that people write or, if compact, none."""

    def __init__(self, compact: bool) -> None:
        self._separators = (",", ":") if compact else None
        self.space: Rule = () if compact else _SPACE
        self.comma: Rule = (b",", *self.space)
        self.colon: Rule = (b":",) if compact else (b":", *optional((b" ",)))
        scalars = [NULL, BOOLEAN, NUMBER, string()]
        self.any_value = either(*scalars)
        for _ in range(MAX_FREE_DEPTH):
            inner = self.any_value
            entry = string() + self.colon + inner
            self.any_value = either(*scalars, self.array([], inner), self.mapping(entry))

    def constant(self, value: Any) -> bytes:
        """The one spelling of a value that a schema lists."""
        text = json.dumps(value, ensure_ascii=False, separators=self._separators)
        return text.encode(errors="backslashreplace")

    def array(self, prefix: list[Rule], item: Rule, least: int = 0, most: float = math.inf) -> Rule:
        """An array whose first items follow `prefix`, and the others `item`."""
        return self.enclosed(b"[]", self._separated(prefix, item, least, most), least == 0)

    def mapping(self, entry: Rule, least: int = 0, most: float = math.inf) -> Rule:
        """An object whose every key, colon and value follow `entry`."""
        return self.enclosed(b"{}", self._separated([], entry, least, most), least == 0)

    def record(
        self, members: list[tuple[str, Rule, bool]], may_be_empty: bool = True
    ) -> Pausable[Rule]:
        """An object with these members in this order: each a key, a value and whether required."""
        # It is built from the last member to the first.
        table: list[Alternatives] = []
        next_member = Trie(table)  # any of those up to the next required one
        after_member: Rule = ()
        may_close = True
        for key, value, required in reversed(members):
            if required:
                next_member = Trie(table)
                may_close = False
            rest = self.colon + value + after_member
            next_member = next_member.with_word(self.constant(key), rest)
            more = self.comma + next_member.rule
            after_member = optional(more) if may_close else more
            yield
        return self.enclosed(b"{}", next_member.rule, may_close and may_be_empty)

    def enclosed(self, brackets: bytes, contents: Rule, may_be_empty: bool) -> Rule:
        """The contents between a pair of brackets."""
        opening, closing = brackets[:1], brackets[1:]
        inside = self.space + contents + self.space
        if may_be_empty:
            inside = optional(inside)
        return either((opening, *inside, closing))

    def _separated(self, prefix: list[Rule], item: Rule, least: int, most: float) -> Rule:
        """At least one item, with commas between: those of `prefix`, then any more of `item`."""
        if most < max(least, 1):
            return either()
        prefix = prefix or [item]
        if len(prefix) > most:
            prefix = prefix[: int(most)]
        # It is built from the last item to the first.
        table: list[Alternatives] = []
        rest = repeat(self.comma + item, max(least - len(prefix), 0), most - len(prefix))
        for index in reversed(range(1, len(prefix))):
            options = [self.comma + prefix[index] + rest]
            if index >= least:
                options.append(())
            rest = (Reference(table, Alternatives(options)),)
        return prefix[0] + rest


json_layout = cache(JsonLayout)
