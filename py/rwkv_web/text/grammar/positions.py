"""Positions in a grammar, and how a byte leads from one to the next.

A position is the set of rules that the rest of the text could still match. It is an immutable
value, so masks can be cached by it. The empty set is the position of a text that has gone wrong.
No grammar has a dead end: from every other position, some byte brings the end nearer.
"""

import math
from collections.abc import Collection
from heapq import heappop, heappush
from weakref import WeakValueDictionary

from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.text.grammar.rules import (
    Alternatives,
    Nonterminal,
    Reference,
    Repeat,
    Rule,
    Symbol,
    between,
    length,
    literal,
)

Position = frozenset[Rule]


class _Merged(Alternatives):
    """What may follow a symbol that several parses of the text have reached together.

    They go through the symbol as one, as in a graph-structured stack. A recursive union then costs
    its depth, and not a power of it.
    """

    def __init__(self, rests: Position) -> None:
        super().__init__(rests)
        self.depth = 1 + nesting(rests)


# Equal sets of rules share one `_Merged`, so that equal positions compare equal.
_merged: WeakValueDictionary[Position, _Merged] = WeakValueDictionary()


def start(rule: Rule) -> Position:
    """The first position of a finished grammar, which is empty if no text matches it.

    This also settles each nonterminal's shortest length, and removes options that never end.
    """
    return run_to_end(start_pausably(rule))


def start_pausably(rule: Rule) -> Pausable[Position]:
    root = Alternatives([rule])
    users = yield from _users_of_each(root)
    yield from _settle_lengths(users)
    for nonterminal in users:
        nonterminal.options = [each for each in nonterminal.options if length(each) < math.inf]
        yield
    return frozenset(root.options)


def shortest(position: Position) -> float:
    """Bytes enough to finish the text: 0 where it may end, and infinity where it has gone wrong."""
    return min(map(length, position), default=math.inf)


def may_end(position: Position) -> bool:
    """Whether the text so far is a whole match."""
    return shortest(position) == 0


def nesting(position: Position) -> int:
    """How many levels of the text so far can still be parsed in several ways."""
    ends = (rule[-1] for rule in position if rule)
    return max((end.depth for end in ends if isinstance(end, _Merged)), default=0)


def next_bytes(position: Position) -> list[tuple[frozenset[int], Rule]]:
    """Each set of bytes that may come next, with the rule that is left after one of them."""
    found = []
    rules: Collection[Rule] = position
    while rules:
        rests_after: dict[Nonterminal, set[Rule]] = {}
        for rule in rules:
            if not rule:
                continue
            first, rest = rule[0], rule[1:]
            if isinstance(first, bytes):
                found.append((between(first[0], first[0]), literal(first[1:]) + rest))
            elif isinstance(first, frozenset):
                found.append((first, rest))
            else:
                rests_after.setdefault(first, set()).add(rest)
        rules = []
        for nonterminal, rests in rests_after.items():
            rest = _merge(rests)
            rules += [option + rest for option in nonterminal.options]
    return found


def successors(position: Position) -> dict[int, Position]:
    """The position after each byte that may come next."""
    branches = next_bytes(position)
    branches_of: dict[int, list[int]] = {}  # for each byte, the branches that it matches
    for branch, (allowed, _) in enumerate(branches):
        for byte in allowed:
            branches_of.setdefault(byte, []).append(branch)
    # Most bytes match the same branches as others, and share one position.
    groups = {byte: tuple(group) for byte, group in branches_of.items()}
    targets = {
        group: frozenset(branches[branch][1] for branch in group) for group in set(groups.values())
    }
    return {byte: targets[group] for byte, group in groups.items()}


def advance(position: Position, data: bytes) -> Position:
    """The position after these bytes."""
    for byte in data:
        position = frozenset(rest for allowed, rest in next_bytes(position) if byte in allowed)
    return position


def relax(position: Position, horizon: float) -> Position:
    """A position that allows at least the same next `horizon` bytes, and is met more often."""

    def relaxed(symbol: Symbol) -> Symbol:
        return symbol if isinstance(symbol, bytes | frozenset) else symbol.relaxed(horizon)

    return frozenset(tuple(map(relaxed, rule)) for rule in position)


Users = dict[Alternatives, list[tuple[Alternatives, Rule]]]


def _users_of_each(root: Alternatives) -> Pausable[Users]:
    """Every `Alternatives` that `root` reaches, with each option that names it and its owner."""
    users: Users = {root: []}
    unvisited = [root]
    while unvisited:
        yield
        owner = unvisited.pop()
        for option in owner.options:
            for symbol in option:
                used = _alternatives_in(symbol)
                if used is None:
                    continue
                if used not in users:
                    users[used] = []
                    unvisited.append(used)
                users[used].append((owner, option))
    return users


def _alternatives_in(symbol: Symbol) -> Alternatives | None:
    if isinstance(symbol, Repeat):
        return symbol.body
    if isinstance(symbol, Reference):
        return symbol.target
    return symbol if isinstance(symbol, Alternatives) else None


def _settle_lengths(users: Users) -> Pausable[None]:
    """Lower each `shortest` to the truth: shortest first, as in Dijkstra's algorithm."""
    queue: list[tuple[float, int, Alternatives]] = []  # the id only breaks ties

    def try_option(owner: Alternatives, option: Rule) -> None:
        size = length(option)
        if size < owner.shortest:
            owner.shortest = size
            heappush(queue, (size, id(owner), owner))

    for owner in users:
        yield
        for option in owner.options:
            try_option(owner, option)
    while queue:
        yield
        size, _, settled = heappop(queue)
        if size == settled.shortest:
            for owner, option in users[settled]:
                try_option(owner, option)


def _merge(rests: set[Rule]) -> Rule:
    """One rule for any of these."""
    if len(rests) == 1:
        return rests.pop()
    flat: set[Rule] = set()
    for rest in rests:
        if len(rest) == 1 and isinstance(rest[0], _Merged):
            flat.update(rest[0].options)
        else:
            flat.add(rest)
    key = frozenset(flat)
    return (_merged.get(key) or _merged.setdefault(key, _Merged(key)),)
