"""Grammars over bytes, and positions inside them.

A rule is a tuple of symbols to be matched in turn. A position is the set of rules that could
still be matched, so it is an immutable value that masks can be cached by. No grammar has a dead
end: from every position, some byte brings the end nearer.
"""

import math
from collections.abc import Collection, Iterable
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from rwkv_web.text.grammar.freeing import ChainLink


class Expandable(Protocol):
    """A symbol that stands for any one of its options, which may be worked out on demand."""

    @property
    def options(self) -> Collection["Rule"]: ...

    @property
    def shortest(self) -> float:
        """A number of bytes that is enough to match it."""

    def blurred(self, horizon: float) -> "Expandable":
        """The same, without details that the next `horizon` bytes hardly depend on."""


Symbol = bytes | frozenset[int] | Expandable  # a set matches any one of its bytes
Rule = tuple[Symbol, ...]
Position = frozenset[Rule]


class Alternatives(ChainLink):
    """Its options may be filled in later, which is how a grammar recurses."""

    def __init__(self, options: Iterable[Rule] = ()) -> None:
        self.options = list(options)
        self.shortest = min(map(length, self.options), default=math.inf)  # `start` may lower it

    def blurred(self, horizon: float) -> Expandable:
        return self


class Repeat(NamedTuple):
    body: Alternatives  # never matches the empty text
    least: int
    most: float

    @property
    def options(self) -> list[Rule]:
        again = Repeat(self.body, max(self.least - 1, 0), self.most - 1)
        more: Rule = (self.body, again) if again.most else (self.body,)
        return [more] if self.least else [more, ()]

    @property
    def shortest(self) -> float:
        return self.least and self.least * self.body.shortest

    def blurred(self, horizon: float) -> Expandable:
        if self.most <= horizon:
            return self
        return Repeat(self.body, int(min(self.least, horizon)), math.inf)


class Trie(Alternatives):
    """Words, each followed by its own rule. Adding one copies a path and leaves the rest in use."""

    def __init__(self, branches: dict[bytes, tuple[bytes, Rule]]) -> None:
        super().__init__(literal(word) + rest for word, rest in branches.values())
        self._branches = branches  # by first byte

    def adding(self, word: bytes, rest: Rule) -> "Trie":
        """`word` is neither the start of another, nor has another at its start."""
        path: list[tuple[Trie, bytes]] = []
        node = self
        while (branch := node._branches.get(word[:1])) is not None:
            label, following = branch
            common = _common_start(label, word)
            path.append((node, common))
            word, tail = word[len(common) :], label[len(common) :]
            below = Trie({tail[:1]: (tail, following)}) if tail else following[0]
            assert isinstance(below, Trie)
            node = below
        node = Trie(node._branches | {word[:1]: (word, rest)})
        for parent, label in reversed(path):
            node = Trie(parent._branches | {label[:1]: (label, (node,))})
        return node


class _Joined(Alternatives):
    """What may follow a symbol that several readings of the text reach together.

    They go through the symbol as one, so a recursive union costs its depth and not a power of it.
    """

    def __init__(self, rests: Position) -> None:
        super().__init__(rests)
        self.depth = 1 + nesting(rests)


_joined: WeakValueDictionary[Position, _Joined] = WeakValueDictionary()


@cache
def between(low: int, high: int) -> frozenset[int]:
    return frozenset(range(low, high + 1))


def literal(text: bytes) -> Rule:
    return (text,) if text else ()


def either(*options: Rule) -> Rule:
    return (Alternatives(options),)


def repeat(body: Rule, least: int, most: float) -> Rule:
    if least > most:
        return either()
    return (Repeat(Alternatives([body]), least, most),) if most else ()


def words(texts: Iterable[bytes]) -> Rule:
    """Any one of these, with what they have in common at the start matched once."""
    root = Alternatives()
    unbuilt = [(root, list(dict.fromkeys(texts)))]
    while unbuilt:
        node, endings = unbuilt.pop()
        node.shortest = min(map(len, endings), default=math.inf)
        groups: dict[bytes, list[bytes]] = {}
        for ending in endings:
            groups.setdefault(ending[:1], []).append(ending)
        for group in groups.values():
            if len(group) == 1:
                node.options.append(literal(group[0]))
            else:
                common, below = _common_start(min(group), max(group)), Alternatives()
                node.options.append((common, below))
                unbuilt.append((below, [ending[len(common) :] for ending in group]))
    return (root,)


def start(rule: Rule) -> Position:
    """The first position. Options that could never end are removed, so none is a dead end."""
    root = Alternatives([rule])
    choices = [root]
    users: dict[Alternatives, list[tuple[int, Rule]]] = {root: []}
    for number, choice in enumerate(choices):
        for option in choice.options:
            for symbol in option:
                used = symbol.body if isinstance(symbol, Repeat) else symbol
                if isinstance(used, Alternatives):
                    if used not in users:
                        choices.append(used)
                    users.setdefault(used, []).append((number, option))

    # Shortest first, as in Dijkstra's search, so that each choice is settled once.
    queue: list[tuple[float, int]] = []

    def offer(number: int, option: Rule) -> None:
        if (size := length(option)) < choices[number].shortest:
            choices[number].shortest = size
            heappush(queue, (size, number))

    for number, choice in enumerate(choices):
        for option in choice.options:
            offer(number, option)
    while queue:
        size, number = heappop(queue)
        if size == choices[number].shortest:
            for user in users[choices[number]]:
                offer(*user)
    for choice in choices:
        choice.options = [option for option in choice.options if length(option) < math.inf]
    return frozenset(root.options)


def length(rule: Rule) -> float:
    total = 0.0
    for symbol in rule:
        if isinstance(symbol, bytes):
            total += len(symbol)
        else:
            total += 1 if isinstance(symbol, frozenset) else symbol.shortest
    return total


def shortest(position: Position) -> float:
    """Bytes enough to finish the text. 0 where it may end, and infinite where it is lost."""
    return min(map(length, position), default=math.inf)


def nesting(position: Position) -> int:
    """How many levels of the text so far can still be read in several ways."""
    ends = (rule[-1] for rule in position if rule)
    return max((end.depth for end in ends if isinstance(end, _Joined)), default=0)


def next_bytes(position: Position) -> list[tuple[frozenset[int], Rule]]:
    """Each set of bytes that may come next, with the rule that is left after one of them."""
    found = []
    rules: Collection[Rule] = position
    while rules:
        opened: dict[Expandable, set[Rule]] = {}
        for rule in filter(None, rules):
            first, rest = rule[0], rule[1:]
            if isinstance(first, bytes):
                found.append((between(first[0], first[0]), literal(first[1:]) + rest))
            elif isinstance(first, frozenset):
                found.append((first, rest))
            else:
                opened.setdefault(first, set()).add(rest)
        rules = []
        for symbol, rests in opened.items():
            rest = _join(rests)
            rules += [option + rest for option in symbol.options]
    return found


def successors(position: Position) -> dict[int, Position]:
    """The position after each byte that may come next."""
    ways = next_bytes(position)
    taken: dict[int, list[int]] = {}  # byte -> the ways that it matches
    for way, (allowed, _) in enumerate(ways):
        for byte in allowed:
            taken.setdefault(byte, []).append(way)
    groups = {byte: tuple(group) for byte, group in taken.items()}
    targets = {group: frozenset(ways[way][1] for way in group) for group in set(groups.values())}
    return {byte: targets[group] for byte, group in groups.items()}


def advance(position: Position, data: bytes) -> Position:
    for byte in data:
        position = frozenset(rest for allowed, rest in next_bytes(position) if byte in allowed)
    return position


def within(position: Position, horizon: float) -> Position:
    """A position that allows at least the same next `horizon` bytes, and is met more often."""
    return frozenset(
        tuple(
            part if isinstance(part, bytes | frozenset) else part.blurred(horizon) for part in rule
        )
        for rule in position
    )


def _common_start(first: bytes, second: bytes) -> bytes:
    pairs = enumerate(zip(first, second, strict=False))
    return first[: next((index for index, (a, b) in pairs if a != b), len(second))]


def _join(rests: set[Rule]) -> Rule:
    if len(rests) == 1:
        return rests.pop()
    flat: set[Rule] = set()
    for rest in rests:
        flat.update(rest[0].options if len(rest) == 1 and isinstance(rest[0], _Joined) else [rest])
    key = frozenset(flat)
    return (_joined.get(key) or _joined.setdefault(key, _Joined(key)),)
