"""JSON's syntax as grammar rules. White space, digits and free nesting are all bounded."""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from rwkv_web.text.grammar import Rule, between, either, literal, repeat

MAX_DIGITS = 15  # every such number survives a round trip through a double
MAX_FREE_DEPTH = 16
_MAX_INDENT = 24

SPACE = either((), literal(b" "), literal(b"\n") + repeat((frozenset(b" \t"),), 0, _MAX_INDENT))
COMMA = literal(b",") + SPACE
COLON = literal(b":") + either((), literal(b" "))
NULL = literal(b"null")
BOOLEAN = either(literal(b"true"), literal(b"false"))

_DIGIT = (between(0x30, 0x39),)
_HEX = (frozenset(b"0123456789abcdefABCDEF"),)
_TAIL = between(0x80, 0xBF)
# Exactly one code point: well-formed UTF-8, or an escape that is not half a surrogate pair.
_CHARACTER = either(
    (between(0x20, 0x7F) - frozenset(b'"\\'),),
    (between(0xC2, 0xDF), _TAIL),
    (between(0xE0, 0xE0), between(0xA0, 0xBF), _TAIL),
    (between(0xE1, 0xEF) - {0xED}, _TAIL, _TAIL),
    (between(0xED, 0xED), between(0x80, 0x9F), _TAIL),
    (between(0xF0, 0xF0), between(0x90, 0xBF), _TAIL, _TAIL),
    (between(0xF1, 0xF3), _TAIL, _TAIL, _TAIL),
    (between(0xF4, 0xF4), between(0x80, 0x8F), _TAIL, _TAIL),
    (*literal(b"\\"), frozenset(b'"\\/bfnrt')),
    (*literal(b"\\u"), _HEX[0] - frozenset(b"dD"), *_HEX * 3),
    (*literal(b"\\u"), frozenset(b"dD"), between(0x30, 0x37), *_HEX * 2),
)

INTEGER = either((), literal(b"-")) + either(
    literal(b"0"), (between(0x31, 0x39), *repeat(_DIGIT, 0, MAX_DIGITS - 1))
)
NUMBER = (
    INTEGER
    + either((), literal(b".") + repeat(_DIGIT, 1, MAX_DIGITS))
    + either((), (frozenset(b"eE"), *either((), (frozenset(b"+-"),)), *repeat(_DIGIT, 1, 2)))
)


class Bound(NamedTuple):
    value: Fraction
    exclusive: bool


def string(least: int = 0, most: float = math.inf) -> Rule:
    return literal(b'"') + repeat(_CHARACTER, least, most) + literal(b'"')


def array(first: list[Rule], item: Rule, least: int = 0, most: float = math.inf) -> Rule:
    return _enclosed(b"[]", _separated(first, item, least, most), least == 0)


def mapping(value: Rule) -> Rule:
    """An object with any keys."""
    return _enclosed(b"{}", _separated([], string() + COLON + value, 0, math.inf), True)


def record(members: list[tuple[Rule, Rule, bool]]) -> Rule:
    """An object of (key, value, required) members, in this order."""
    opening = either()  # the members from here on, when none has been written yet
    following: Rule = ()  # the same, when one has
    for key, value, required in reversed(members):
        member = key + COLON + value + following
        opening = either(member) if required else either(member, opening)
        following = either(COMMA + member) if required else either(COMMA + member, following)
    return _enclosed(b"{}", opening, not any(required for _, _, required in members))


@cache
def any_value(depth: int = MAX_FREE_DEPTH) -> Rule:
    scalars = [NULL, BOOLEAN, NUMBER, string()]
    if not depth:
        return either(*scalars)
    return either(*scalars, array([], any_value(depth - 1)), mapping(any_value(depth - 1)))


def number_between(lows: list[Bound], highs: list[Bound], whole: bool) -> Rule:
    """Numbers within every bound, written without an exponent."""
    options = []
    for places in range(1 if whole else MAX_DIGITS):
        # Counted in units of the last place, the numbers with this many decimals are integers.
        scale, limit = 10**places, 10**MAX_DIGITS - 1
        low = max([-limit, *(_first_unit(bound.value * scale, bound.exclusive) for bound in lows)])
        high = min([limit, *(-_first_unit(-b.value * scale, b.exclusive) for b in highs)])
        options.append(_magnitudes(max(low, 0), high, places))
        options.append(literal(b"-") + _magnitudes(max(-high, 1), -low, places))
    return either(*options)


def _first_unit(value: Fraction, exclusive: bool) -> int:
    return math.floor(value) + 1 if exclusive else math.ceil(value)


def _magnitudes(low: int, high: int, places: int) -> Rule:
    options = []
    for length in range(places + 1, MAX_DIGITS + 1):
        first = max(low, 10 ** (length - 1) if length > places + 1 else 0)
        last = min(high, 10**length - 1)
        if first <= last:
            options.append(_digits(b"%0*d" % (length, first), b"%0*d" % (length, last), places))
    return either(*options)


def _digits(low: bytes, high: bytes, places: int) -> Rule:
    """Digit strings from `low` to `high`, of one length, with a point before the last `places`."""
    if not low:
        return ()
    point = literal(b".") if len(low) == places else ()
    zeros, nines = b"0" * (len(low) - 1), b"9" * (len(low) - 1)
    if low[0] == high[0] or (low[1:], high[1:]) == (zeros, nines):
        return (*point, between(low[0], high[0]), *_digits(low[1:], high[1:], places))
    spans = [(low, low[:1] + nines), (high[:1] + zeros, high)]
    if high[0] - low[0] > 1:
        spans.append((bytes([low[0] + 1]) + zeros, bytes([high[0] - 1]) + nines))
    return either(*(_digits(first, last, places) for first, last in spans))


def _separated(first: list[Rule], item: Rule, least: int, most: float) -> Rule:
    """At least one item, with commas between: those of `first`, and then any more of `item`."""
    if most < max(least, 1):
        return either()
    first = (first or [item])[: int(min(most, len(first) or 1))]
    rest = repeat(COMMA + item, max(least - len(first), 0), most - len(first))
    for index in range(len(first) - 1, 0, -1):
        more = COMMA + first[index] + rest
        rest = either(more) if index < least else either(more, ())
    return first[0] + rest


def _enclosed(brackets: bytes, contents: Rule, may_be_empty: bool) -> Rule:
    inside = SPACE + contents + SPACE
    body = either(inside, ()) if may_be_empty else inside
    return either(literal(brackets[:1]) + body + literal(brackets[1:]))
