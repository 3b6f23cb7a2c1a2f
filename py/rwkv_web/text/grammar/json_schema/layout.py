"""JSON's syntax as grammar rules: strings, brackets, commas and white space.

Indentation has a limit, so that a model cannot write white space for ever. So has the nesting
inside a value that its schema leaves open. `grammar/rules.py` explains how rules are written.
"""

import json
import math
from functools import cache
from typing import Any, NamedTuple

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

MAX_FREE_DEPTH = 16  # how deeply arrays and objects may nest where the schema allows any value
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


# Token masks are cached by rule, so all strings with no limits use this one object.
_ANY_STRING = quoted(repeat(_CHARACTER, 0, math.inf))


def string(least: int = 0, most: float = math.inf) -> Rule:
    """The rule for any string of `least` to `most` characters."""
    if least == 0 and most == math.inf:
        return _ANY_STRING
    return quoted(repeat(_CHARACTER, least, most))


class Member(NamedTuple):
    """A property that an object's schema lists."""

    key: str
    value: Rule
    required: bool


class JsonLayout:
    """The rules for arrays and objects. They allow the usual white space, or none if `compact`."""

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
        """The JSON text of a key, a `const` or an `enum` value. No other spelling is allowed."""
        text = json.dumps(value, ensure_ascii=False, separators=self._separators)
        return text.encode(errors="backslashreplace")

    def array(self, prefix: list[Rule], item: Rule, least: int = 0, most: float = math.inf) -> Rule:
        """An array of `least` to `most` items: the first match `prefix`, and the others `item`."""
        items = self._separated(prefix, item, least, most)
        return self.enclosed(b"[]", items, may_be_empty=least == 0)

    def mapping(self, entry: Rule, least: int = 0, most: float = math.inf) -> Rule:
        """An object with keys of the model's choice. Each `"key": value` matches `entry`."""
        entries = self._separated([], entry, least, most)
        return self.enclosed(b"{}", entries, may_be_empty=least == 0)

    def record(self, members: list[Member], may_be_empty: bool = True) -> Pausable[Rule]:
        """An object with fixed keys: these members in this order, less any that are optional."""
        # The rule is built backwards, since each member's rule includes all that may follow it.
        table: list[Alternatives] = []  # owns the nodes: see `Reference`
        next_member = Trie(table)  # the members that may come next, by their keys
        after_member: Rule = ()  # the rest of the object, after a member's value
        may_close = True  # whether all the members from here on are optional
        for key, value, required in reversed(members):
            if required:  # it cannot be skipped, so no later member may come next
                next_member = Trie(table)
                may_close = False
            rest = self.colon + value + after_member
            next_member = next_member.with_word(self.constant(key), rest)
            after_member = self.comma + next_member.rule
            if may_close:
                after_member = optional(after_member)
            yield  # other requests may run here
        return self.enclosed(b"{}", next_member.rule, may_close and may_be_empty)

    def enclosed(self, brackets: bytes, contents: Rule, may_be_empty: bool) -> Rule:
        """The contents between a pair of brackets."""
        opening, closing = brackets[:1], brackets[1:]
        inside = self.space + contents + self.space
        if may_be_empty:
            inside = optional(inside)
        return either((opening, *inside, closing))  # one symbol, which rules share and do not copy

    def _separated(self, prefix: list[Rule], item: Rule, least: int, most: float) -> Rule:
        """At least one item, with commas between: those of `prefix`, then any more of `item`."""
        if most < max(least, 1):
            return either()  # matches nothing
        prefix = prefix or [item]
        if len(prefix) > most:
            prefix = prefix[: int(most)]
        # The rule is built backwards. `rest` matches all that may follow an item.
        table: list[Alternatives] = []  # owns the nodes: see `Reference`
        rest = repeat(self.comma + item, max(least - len(prefix), 0), most - len(prefix))
        for index in reversed(range(1, len(prefix))):
            options = [self.comma + prefix[index] + rest]
            if index >= least:
                options.append(())  # there are enough items, so they may end here
            rest = (Reference(table, Alternatives(options)),)
        return prefix[0] + rest


json_layout = cache(JsonLayout)
