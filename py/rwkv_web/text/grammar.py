"""Grammars over bytes, and positions inside them.

A rule is a tuple of symbols to be matched in turn. A position is the set of rules that could
still be matched, so it is an immutable value that masks can be cached by.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from rwkv_web.errors import OptionError

_MAX_READINGS = 4096


@dataclass(eq=False)
class Alternatives:
    """Any one of `options`. They may be filled in later, which is how a grammar recurses."""

    options: list["Rule"] = field(default_factory=list)
    shortest: float = math.inf  # bytes; `start` works it out


class Repeat(NamedTuple):
    body: Alternatives  # never matches the empty text
    least: int
    most: float


Symbol = frozenset[int] | Alternatives | Repeat  # a set matches any one of its bytes
Rule = tuple[Symbol, ...]
Position = frozenset[Rule]


@cache
def between(low: int, high: int) -> frozenset[int]:
    return frozenset(range(low, high + 1))


def literal(text: bytes) -> Rule:
    return tuple(between(byte, byte) for byte in text)


def either(*options: Rule) -> Rule:
    return (Alternatives(list(options)),)


def repeat(body: Rule, least: int, most: float) -> Rule:
    return (Repeat(Alternatives([body]), least, most),) if least <= most else either()


def start(rule: Rule) -> Position:
    """The first position. Options that could never end are removed, so none is a dead end."""
    found: dict[Alternatives, None] = {}
    unvisited = list(rule)
    while unvisited:
        symbol = unvisited.pop()
        choice = symbol.body if isinstance(symbol, Repeat) else symbol
        if isinstance(choice, Alternatives) and choice not in found:
            found[choice] = None
            unvisited += [symbol for option in choice.options for symbol in option]
    changed = True
    while changed:
        changed = False
        for choice in reversed(found):
            length = min(map(_length, choice.options), default=math.inf)
            if length < choice.shortest:
                choice.shortest, changed = length, True
    for choice in found:
        choice.options = [option for option in choice.options if _length(option) < math.inf]
    return frozenset([rule] if _length(rule) < math.inf else [])


def shortest(position: Position) -> float:
    """The fewest bytes that finish the text. 0 where it may end, and infinite where it is lost."""
    return min(map(_length, position), default=math.inf)


def next_bytes(position: Position) -> list[tuple[frozenset[int], Rule]]:
    """Each set of bytes that may come next, with the rule that is left after one of them."""
    found = []
    seen = set()
    unopened = list(position)
    while unopened:
        rule = unopened.pop()
        if not rule or rule in seen:
            continue
        seen.add(rule)
        first, rest = rule[0], rule[1:]
        if isinstance(first, Alternatives):
            unopened += [option + rest for option in first.options]
        elif isinstance(first, Repeat):
            if not first.least:
                unopened.append(rest)
            if first.most:
                again = Repeat(first.body, max(first.least - 1, 0), first.most - 1)
                unopened.append((first.body, again, *rest) if again.most else (first.body, *rest))
        else:
            found.append((first, rest))
    if len(found) > _MAX_READINGS:
        raise OptionError(
            f"The schema can read the text so far in over {_MAX_READINGS:,} ways. "
            "Use a shorter enum, or anyOf options that differ sooner."
        )
    return found


def advance(position: Position, data: bytes) -> Position:
    for byte in data:
        position = frozenset(rest for allowed, rest in next_bytes(position) if byte in allowed)
    return position


def within(position: Position, horizon: int) -> Position:
    """A position that allows the same next `horizon` bytes, with its far-off counts made equal."""

    def clip(symbol: Symbol) -> Symbol:
        if isinstance(symbol, Repeat) and symbol.most > horizon:
            return Repeat(symbol.body, min(symbol.least, horizon), math.inf)
        return symbol

    return frozenset(tuple(map(clip, rule)) for rule in position)


def _length(rule: Rule) -> float:
    total = 0.0
    for symbol in rule:
        if isinstance(symbol, Alternatives):
            total += symbol.shortest
        elif isinstance(symbol, Repeat):
            total += symbol.least and symbol.least * symbol.body.shortest
        else:
            total += 1
    return total
