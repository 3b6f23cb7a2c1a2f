"""JSON's syntax as grammar rules. White space and free nesting are bounded."""

import json
import math
from functools import cache
from typing import Any

from rwkv_web.text.grammar.json_schema.numbers import NUMBER
from rwkv_web.text.grammar.rules import Rule, Trie, between, either, literal, repeat

MAX_FREE_DEPTH = 16
_MAX_INDENT = 24

NULL = literal(b"null")
BOOLEAN = either(literal(b"true"), literal(b"false"))

_SPACE = either((), literal(b" "), literal(b"\n") + repeat((frozenset(b" \t"),), 0, _MAX_INDENT))
_HEX = frozenset(b"0123456789abcdefABCDEF")
_TAIL = between(0x80, 0xBF)
# Exactly one code point: well-formed UTF-8, or an escape that is not half a surrogate pair.
_CHARACTER = either(
    (between(0x20, 0x7F) - frozenset(b'"\\'),),
    (between(0xC2, 0xDF), _TAIL),
    (b"\xe0", between(0xA0, 0xBF), _TAIL),
    (between(0xE1, 0xEF) - {0xED}, _TAIL, _TAIL),
    (b"\xed", between(0x80, 0x9F), _TAIL),
    (b"\xf0", between(0x90, 0xBF), _TAIL, _TAIL),
    (between(0xF1, 0xF3), _TAIL, _TAIL, _TAIL),
    (b"\xf4", between(0x80, 0x8F), _TAIL, _TAIL),
    (b"\\", frozenset(b'"\\/bfnrt')),
    (b"\\u", _HEX - frozenset(b"dD"), _HEX, _HEX, _HEX),
    (b"\\u", frozenset(b"dD"), between(0x30, 0x37), _HEX, _HEX),
)


def quoted(contents: Rule) -> Rule:
    return (b'"', *contents, b'"')


@cache
def _any_string() -> Rule:
    return quoted(repeat(_CHARACTER, 0, math.inf))


def string(least: int = 0, most: float = math.inf) -> Rule:
    bounded = least or most < math.inf
    return quoted(repeat(_CHARACTER, least, most)) if bounded else _any_string()


class JsonLayout:
    """Arrays and objects, with the white space that people write or, if `compact`, with none."""

    def __init__(self, compact: bool) -> None:
        self._separators = (",", ":") if compact else None
        self.space: Rule = () if compact else _SPACE
        self.comma: Rule = (b",", *self.space)
        self.colon: Rule = (b":",) if compact else (b":", *either((), (b" ",)))
        scalars = [NULL, BOOLEAN, NUMBER, string()]
        self.any_value = either(*scalars)
        for _ in range(MAX_FREE_DEPTH):
            inner = self.any_value
            entry = string() + self.colon + inner
            self.any_value = either(*scalars, self.array([], inner), self.mapping(entry))

    def constant(self, value: Any) -> bytes:
        text = json.dumps(value, ensure_ascii=False, separators=self._separators)
        return text.encode(errors="backslashreplace")

    def array(self, first: list[Rule], item: Rule, least: int = 0, most: float = math.inf) -> Rule:
        return self.enclosed(b"[]", self._separated(first, item, least, most), least == 0)

    def mapping(self, entry: Rule, least: int = 0, most: float = math.inf) -> Rule:
        return self.enclosed(b"{}", self._separated([], entry, least, most), least == 0)

    def record(self, members: list[tuple[str, Rule, bool]], may_be_empty: bool = True) -> Rule:
        """An object of (key, value, required) members, in this order."""
        upcoming = Trie({})  # the members that may be written next
        following: Rule = ()
        may_close = True
        for key, value, required in reversed(members):
            if required:
                upcoming, may_close = Trie({}), False
            upcoming = upcoming.adding(self.constant(key), self.colon + value + following)
            more = (*self.comma, upcoming)
            following = either(more, ()) if may_close else more
        return self.enclosed(b"{}", (upcoming,), may_close and may_be_empty)

    def enclosed(self, brackets: bytes, contents: Rule, may_be_empty: bool) -> Rule:
        inside = self.space + contents + self.space
        return either(
            (brackets[:1], *(either(inside, ()) if may_be_empty else inside), brackets[1:])
        )

    def _separated(self, first: list[Rule], item: Rule, least: int, most: float) -> Rule:
        """At least one item, with commas between: those of `first`, then any more of `item`."""
        if most < max(least, 1):
            return either()
        first = (first or [item])[: int(min(most, len(first) or 1))]
        rest = repeat(self.comma + item, max(least - len(first), 0), most - len(first))
        for index in range(len(first) - 1, 0, -1):
            more = self.comma + first[index] + rest
            rest = either(more) if index < least else either(more, ())
        return first[0] + rest


json_layout = cache(JsonLayout)
