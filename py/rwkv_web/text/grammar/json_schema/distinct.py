"""Items that all differ. Each value must have one spelling, so that texts can be compared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from rwkv_web.text.grammar import rules as grammar
from rwkv_web.text.grammar.rules import (
    Expandable,
    Position,
    Rule,
    between,
    either,
    successors,
    within,
)

MAX_REQUIRED_BYTES = 2000  # of the fewest and shortest items
_FORGOTTEN = b"\xff"  # begins no JSON


def distinct_items(item: Position, comma: Rule, least: int, most: float) -> Rule:
    """At least one item, with commas between."""
    least = max(least, 1)
    texts = (text for _, text, after in _by_length(item, b"") if not grammar.shortest(after))
    cheapest = list(islice(texts, least))
    if least > min(most, len(cheapest)):
        return either()
    items = _ItemList(item, comma, least, most, grammar.length(comma) + len(cheapest[-1]))
    return (_InsideItem(items, frozenset(), b"", item, True),)


@dataclass(frozen=True, eq=False)
class _ItemList:
    item: Position
    comma: Rule
    least: int
    most: float
    enough: float  # bytes for a comma and an unseen item, while there are under `least`


class _AfterItem(NamedTuple):
    items: _ItemList
    seen: frozenset[bytes]

    @property
    def options(self) -> list[Rule]:
        items, seen = self
        options: list[Rule] = [] if self.shortest else [()]
        following = _InsideItem(items, seen, b"", items.item, True)
        if len(seen) < items.most and following.shortest < math.inf:
            options.append((*items.comma, following))
        return options

    @property
    def shortest(self) -> float:
        return max(self.items.least - len(self.seen), 0) * self.items.enough

    def blurred(self, horizon: float) -> Expandable:
        return self


class _InsideItem(NamedTuple):
    items: _ItemList
    seen: frozenset[bytes]
    text: bytes
    position: Position
    remembers: bool  # a mask forgets an unseen text, or each token would lead somewhere new

    @property
    def options(self) -> list[Rule]:
        items, seen, text, position, remembers = self
        options: list[Rule] = []
        if not grammar.shortest(position) and text not in seen:
            options.append((_AfterItem(items, seen | {text}),))
        repeats = {other[len(text)] for other in seen if other.startswith(text) and other != text}
        for byte, after in successors(position).items():
            kept = text + bytes([byte]) if remembers or byte in repeats else _stand_in(seen)
            rest = _InsideItem(items, seen, kept, after, remembers)
            if byte not in repeats or rest.shortest < math.inf:
                options.append((between(byte, byte), rest))
        return options

    @property
    def shortest(self) -> float:
        later = max(self.items.least - len(self.seen) - 1, 0) * self.items.enough
        return _to_unseen(self.position, self.text, self.seen) + later

    def blurred(self, horizon: float) -> Expandable:
        if any(other.startswith(self.text) for other in self.seen):
            return self._replace(remembers=False)
        position = within(self.position, horizon)
        return _InsideItem(self.items, self.seen, _stand_in(self.seen), position, False)


def _stand_in(seen: frozenset[bytes]) -> bytes:
    return b"%b%d%b" % (_FORGOTTEN, len(seen), _FORGOTTEN)


@lru_cache(1024)
def _to_unseen(position: Position, written: bytes, seen: frozenset[bytes]) -> float:
    rivals = {other for other in seen if other.startswith(written)}
    begun = {other[:end] for other in rivals for end in range(len(written), len(other) + 1)}
    for total, text, after in _by_length(position, written):
        if text not in begun or (not grammar.shortest(after) and text not in rivals):
            return total - len(written)
    return math.inf


def _by_length(position: Position, written: bytes) -> Iterator[tuple[float, bytes, Position]]:
    """The beginnings of all texts, each with the length of its shortest, in that order."""
    queue = [(len(written) + grammar.shortest(position), 0, written, position)]
    while queue:
        total, _, text, position = heappop(queue)
        yield total, text, position
        following = successors(position)
        left = {after: grammar.shortest(after) for after in set(following.values())}
        for byte, after in following.items():
            longer = text + bytes([byte])
            heappush(queue, (len(longer) + left[after], -len(longer), longer, after))
