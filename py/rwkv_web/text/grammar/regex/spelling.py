"""An automaton's texts as bytes, within bounds on their length. Each text has one spelling."""

import json
import math
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from rwkv_web.text.grammar.regex.automata import Dfa, automaton
from rwkv_web.text.grammar.regex.characters import Ranges, clipped
from rwkv_web.text.grammar.regex.parser import UnsupportedPatternError
from rwkv_web.text.grammar.rules import Expandable, Rule, either, length, words

MAX_LEAST = 10_000
_MAX_TABLE = 2_000_000
_CHARACTER = 2.0**24  # a cost is this for each character, and one for each byte
# UTF-8: the first and last code point, the first byte's marker, and the bytes after it.
_WIDTHS = ((0x80, 0x7FF, 0xC0, 1), (0x800, 0xFFFF, 0xE0, 2), (0x10000, 0x10FFFF, 0xF0, 3))
_ESCAPED = frozenset([*range(0x20), *b'"\\'])


def text_rule(
    wanted: tuple[str, ...],
    unwanted: tuple[str, ...] = (),
    least: int = 0,
    most: float = math.inf,
    in_json: bool = False,
) -> Rule:
    """Texts of `least` to `most` characters in which all of `wanted` are found, and no other."""
    rest = _TextRest(_speller(automaton(wanted, unwanted), least, in_json), 0, least, most)
    return (rest,) if rest.shortest < math.inf else either()


class _Speller:
    """`costs[least][state]` is that of the cheapest ending with at least so many characters."""

    def __init__(self, dfa: Dfa, least: int, in_json: bool) -> None:
        self.accepts = dfa.accepts
        self.edges = [
            [(_character(ranges, in_json), to) for to, ranges in edges.items()]
            for edges in dfa.edges
        ]
        edges = [
            (state, to, _CHARACTER + length(rule))
            for state, leaving in enumerate(self.edges)
            for rule, to in leaving
        ]
        if least > MAX_LEAST or least * len(edges) > _MAX_TABLE:
            raise UnsupportedPatternError("it is too large to combine with so great a minLength")
        self.costs = np.full((least + 1, len(self.accepts)), np.inf)
        self.costs[0] = self._cheapest(edges)
        table = np.array(edges).reshape(-1, 3)
        states, targets = table[:, :2].T.astype(np.intp)
        for count in range(least):
            np.minimum.at(self.costs[count + 1], states, self.costs[count][targets] + table[:, 2])
        self.longest = float(self.costs[self.costs < np.inf].max(initial=0)) // _CHARACTER

    def _cheapest(self, edges: list[tuple[int, int, float]]) -> list[float]:
        arriving: list[list[tuple[int, float]]] = [[] for _ in self.accepts]
        for state, to, cost in edges:
            arriving[to].append((state, cost))
        costs = [math.inf] * len(self.accepts)
        queue = [(0.0, state) for state, accepts in enumerate(self.accepts) if accepts]
        while queue:
            cost, to = heappop(queue)
            if cost < costs[to]:
                costs[to] = cost
                for state, more in arriving[to]:
                    heappush(queue, (cost + more, state))
        return costs


_speller = lru_cache(32)(_Speller)


class _TextRest(NamedTuple):
    speller: _Speller
    state: int
    least: int
    most: float

    @property
    def options(self) -> list[Rule]:
        speller, state, least, most = self
        options: list[Rule] = [()] if speller.accepts[state] and not least else []
        for character, to in speller.edges[state]:
            rest = _TextRest(speller, to, max(least - 1, 0), most - 1)
            if rest.shortest < math.inf:
                options.append((*character, rest))
        return options

    @property
    def shortest(self) -> float:
        cost: float = self.speller.costs.item(self.least, self.state)
        return cost % _CHARACTER if cost < (self.most + 1) * _CHARACTER else math.inf

    def blurred(self, horizon: float) -> Expandable:
        return self._replace(most=math.inf) if self.most > horizon + self.speller.longest else self


@lru_cache(4096)
def _character(ranges: Ranges, in_json: bool) -> Rule:
    plain = {code for low, high in clipped(ranges, 0, 0x7F) for code in range(low, high + 1)}
    escaped = plain & _ESCAPED if in_json else set()
    options: list[Rule] = [(frozenset(plain - escaped),)] if plain - escaped else []
    if escaped:
        options.append(words(json.dumps(chr(code))[1:-1].encode() for code in escaped))
    for first, last, marker, tail in _WIDTHS:
        if inside := clipped(ranges, first, last):
            options.append(_utf8(inside, marker, tail))
    return options[0] if len(options) == 1 else either(*options)


@lru_cache(4096)
def _utf8(ranges: Ranges, marker: int, tail: int) -> Rule:
    """A byte with `marker` and the high bits of a number in `ranges`, then `tail` more bytes."""
    size = 64**tail
    groups: dict[Ranges, list[int]] = {}
    for high_bits in range(ranges[0][0] // size, ranges[-1][1] // size + 1):
        base = high_bits * size
        if inside := clipped(ranges, base, base + size - 1):
            low_bits = tuple((low - base, high - base) for low, high in inside)
            groups.setdefault(low_bits, []).append(marker | high_bits)
    options = [
        (frozenset(firsts), *(_utf8(low_bits, 0x80, tail - 1) if tail else ()))
        for low_bits, firsts in groups.items()
    ]
    return options[0] if len(options) == 1 else either(*options)
