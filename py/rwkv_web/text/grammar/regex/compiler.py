"""A DFA over characters as a grammar rule over bytes, with bounds on the text's length.

Each text has one spelling: UTF-8, in which JSON escapes only what it must.
"""

import json
import math
from collections import OrderedDict
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from rwkv_web.cooperative import Pausable
from rwkv_web.text.grammar.budget import MAX_WORK, Budget
from rwkv_web.text.grammar.regex.automata import Dfa, automaton
from rwkv_web.text.grammar.regex.characters import Ranges, clipped
from rwkv_web.text.grammar.regex.parser import UnsupportedPatternError
from rwkv_web.text.grammar.rules import Nonterminal, Rule, either, length
from rwkv_web.text.grammar.tries import any_literal

MAX_MIN_LENGTH = 10_000
_MAX_TABLE = 2_000_000  # the least length times the edges
# In units of a `Budget`.
_WORK_PER_EDGE = 6
_WORK_PER_ROW = 10  # of the table of costs
_TABLE_ENTRIES_PER_UNIT = 10
_CACHED_WORK = MAX_WORK  # of all the cached automata. Their memory is in proportion.
_CACHED_AUTOMATA = 128

# A text's cost holds two counts in one number: this for each character, and 1 for each byte.
_CHARACTER_COST = 2.0**24

# For each size of UTF-8 sequence: the first and last code point, the high bits of the first byte,
# and the number of continuation bytes.
_UTF8_FORMS = ((0x80, 0x7FF, 0xC0, 1), (0x800, 0xFFFF, 0xE0, 2), (0x10000, 0x10FFFF, 0xF0, 3))
_CONTINUATION = 0x80
_ESCAPED_IN_JSON = frozenset([*range(0x20), *b'"\\'])

Edges = list[tuple[Rule, int]]  # that leave one state: a character's rule, and the next state


def text_rule(
    budget: Budget,
    wanted: tuple[str, ...],
    unwanted: tuple[str, ...] = (),
    least: int = 0,
    most: float = math.inf,
    in_json: bool = False,
) -> Pausable[Rule]:
    """The rule for texts in which all of the patterns `wanted` are found, and none of `unwanted`.

    They have from `least` to `most` characters. `in_json` spells them as a JSON string's contents.
    """
    dfa = yield from _byte_dfa(_DfaKey(wanted, unwanted, least, in_json), budget)
    text = _RestOfText(dfa, 0, least, most)
    return (text,) if text.shortest < math.inf else either()


class _ByteDfa:
    """A DFA whose edges are rules over bytes, with the cost of finishing from each state.

    `costs[count, state]` is that of the cheapest ending that has at least `count` characters.
    """

    def __init__(self, edges: list[Edges], accepts: list[bool], least: int) -> None:
        self.accepts = accepts
        self.edges = edges
        priced = [
            (source, target, _CHARACTER_COST + length(rule))
            for source, leaving in enumerate(self.edges)
            for rule, target in leaving
        ]
        if least > MAX_MIN_LENGTH or least * len(priced) > _MAX_TABLE:
            raise UnsupportedPatternError("it is too large to combine with so great a minLength")
        self.table_work = least * (_WORK_PER_ROW + len(priced) // _TABLE_ENTRIES_PER_UNIT)

        self.costs = np.full((least + 1, len(self.accepts)), np.inf)
        self.costs[0] = self._cheapest_endings(priced)
        table = np.array(priced).reshape(-1, 3)
        sources, targets = table[:, :2].T.astype(np.intp)
        for count in range(least):  # one more character is one edge, and then an ending
            np.minimum.at(self.costs[count + 1], sources, table[:, 2] + self.costs[count][targets])
        highest_cost = float(self.costs[self.costs < np.inf].max(initial=0))
        self.longest_ending = highest_cost // _CHARACTER_COST  # in characters

    def _cheapest_endings(self, priced: list[tuple[int, int, float]]) -> list[float]:
        """For each state, by Dijkstra's algorithm backwards from the accepting states."""
        arriving: list[list[tuple[int, float]]] = [[] for _ in self.accepts]
        for source, target, cost in priced:
            arriving[target].append((source, cost))
        costs = [math.inf] * len(self.accepts)
        queue = [(0.0, state) for state, accepts in enumerate(self.accepts) if accepts]
        while queue:
            cost, state = heappop(queue)
            if cost < costs[state]:
                costs[state] = cost
                for source, more in arriving[state]:
                    heappush(queue, (cost + more, source))
        return costs


class _DfaKey(NamedTuple):
    """All that a `_ByteDfa` depends on."""

    wanted: tuple[str, ...]
    unwanted: tuple[str, ...]
    least: int
    in_json: bool


# Recent automata, the least recently used first, each with the work that it took.
_cache: OrderedDict[_DfaKey, tuple[_ByteDfa, int]] = OrderedDict()


def _byte_dfa(key: _DfaKey, budget: Budget) -> Pausable[_ByteDfa]:
    """A cached automaton is paid for too, so that no refusal depends on earlier requests."""
    if key in _cache:
        _cache.move_to_end(key)
        cached, work = _cache[key]
        budget.spend_once(key, work)
        return cached

    spent_before = budget.spent
    dfa = yield from automaton(key.wanted, key.unwanted, budget.spend)
    edges = yield from _spell_edges(dfa, key.in_json, budget)
    built = _ByteDfa(edges, dfa.accepts, key.least)
    budget.spend(built.table_work)
    budget.spend_once(key, 0)  # it has been paid for on the way

    _cache[key] = built, budget.spent - spent_before
    while len(_cache) > _CACHED_AUTOMATA or sum(work for _, work in _cache.values()) > _CACHED_WORK:
        _cache.popitem(last=False)
    return built


def _spell_edges(dfa: Dfa, in_json: bool, budget: Budget) -> Pausable[list[Edges]]:
    edges = []
    for leaving in dfa.edges:
        budget.spend(_WORK_PER_EDGE * len(leaving))
        edges.append([(_character_rule(ranges, in_json), to) for to, ranges in leaving.items()])
        yield
    return edges


class _RestOfText(NamedTuple):
    """A nonterminal for `least` to `most` more characters, that lead from `state` to a match."""

    dfa: _ByteDfa
    state: int
    least: int
    most: float

    @property
    def options(self) -> list[Rule]:
        options: list[Rule] = []
        if self.dfa.accepts[self.state] and self.least == 0:
            options.append(())
        for character, target in self.dfa.edges[self.state]:
            rest = _RestOfText(self.dfa, target, max(self.least - 1, 0), self.most - 1)
            if rest.shortest < math.inf:
                options.append((*character, rest))
        return options

    @property
    def shortest(self) -> float:
        cost: float = self.dfa.costs.item(self.least, self.state)
        fits = cost < (self.most + 1) * _CHARACTER_COST
        return cost % _CHARACTER_COST if fits else math.inf

    def relaxed(self, horizon: float) -> Nonterminal:
        if self.most > horizon + self.dfa.longest_ending:
            return self._replace(most=math.inf)
        return self


@lru_cache(4096)
def _character_rule(ranges: Ranges, in_json: bool) -> Rule:
    """The rule for any one of these characters."""
    ascii_codes = {code for low, high in clipped(ranges, 0, 0x7F) for code in range(low, high + 1)}
    escaped = ascii_codes & _ESCAPED_IN_JSON if in_json else set()
    plain = frozenset(ascii_codes - escaped)
    options: list[Rule] = []
    if plain:
        options.append((plain,))
    if escaped:
        options.append(any_literal(json.dumps(chr(code))[1:-1].encode() for code in escaped))
    for first, last, high_bits, continuations in _UTF8_FORMS:
        inside = clipped(ranges, first, last)
        if inside:
            options.append(_utf8_rule(inside, high_bits, continuations))
    return options[0] if len(options) == 1 else either(*options)


@lru_cache(4096)
def _utf8_rule(ranges: Ranges, high_bits: int, continuations: int) -> Rule:
    """The rule for a number in `ranges`: a byte with `high_bits`, then bytes of six bits each."""
    span = 64**continuations  # of the numbers that share a first byte
    first_bytes: dict[Ranges, list[int]] = {}  # by what the other bytes may then hold
    for leading in range(ranges[0][0] // span, ranges[-1][1] // span + 1):
        base = leading * span
        inside = clipped(ranges, base, base + span - 1)
        if inside:
            remainders = tuple((low - base, high - base) for low, high in inside)
            first_bytes.setdefault(remainders, []).append(high_bits | leading)
    options: list[Rule] = []
    for remainders, firsts in first_bytes.items():
        rest = _utf8_rule(remainders, _CONTINUATION, continuations - 1) if continuations else ()
        options.append((frozenset(firsts), *rest))
    return options[0] if len(options) == 1 else either(*options)
