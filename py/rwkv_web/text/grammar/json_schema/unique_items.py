"""`uniqueItems`: nonterminals that remember the items so far, and allow none of them again.

Items are compared as text, so the rule for an item must give each value only one spelling.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

from rwkv_web.text.grammar import positions
from rwkv_web.text.grammar.positions import Position, may_end, relax, successors
from rwkv_web.text.grammar.rules import Nonterminal, Rule, between, either, length

MAX_REQUIRED_BYTES = 2000  # of the fewest and shortest items


def unique_items(item: Position, comma: Rule, least: int, most: float) -> Rule:
    """The rule for one or more different items, with commas between. `item` is where one starts."""
    least = max(least, 1)
    texts = (text for _, text, after in _prefixes_by_length(item, b"") if may_end(after))
    shortest_texts = list(islice(texts, least))
    if least > most or len(shortest_texts) < least:
        return either()
    array = _Array(item, comma, least, most, length(comma) + len(shortest_texts[-1]))
    return (_InsideItem(array, seen=frozenset(), text=b"", position=item),)


@dataclass(frozen=True, eq=False)
class _Array:
    """What stays the same throughout one array."""

    item: Position
    comma: Rule
    least: int
    most: float
    item_bytes: float  # enough for a comma and a new item, while there are fewer than `least`

    def bytes_after(self, count: int) -> float:
        """Bytes enough for the items that are still required once there are `count`."""
        return max(self.least - count, 0) * self.item_bytes


class _AfterItem(NamedTuple):
    """A nonterminal for the rest of the array, after a whole item."""

    array: _Array
    seen: frozenset[bytes]

    @property
    def options(self) -> list[Rule]:
        options: list[Rule] = []
        if len(self.seen) >= self.array.least:
            options.append(())
        next_item = _InsideItem(self.array, self.seen, b"", self.array.item)
        if len(self.seen) < self.array.most and next_item.shortest < math.inf:
            options.append((*self.array.comma, next_item))
        return options

    @property
    def shortest(self) -> float:
        return self.array.bytes_after(len(self.seen))

    def relaxed(self, horizon: float) -> Nonterminal:
        return self


class _InsideItem(NamedTuple):
    """A nonterminal for the rest of the array, when `text` of an item has been written."""

    array: _Array
    seen: frozenset[bytes]
    text: bytes
    position: Position  # in the item's own rule
    # A relaxed one drops its text once no earlier item starts with it. Otherwise every token
    # would lead to a position of its own, and a mask would cost thousands of them.
    keeps_text: bool = True

    @property
    def options(self) -> list[Rule]:
        array, seen, text = self.array, self.seen, self.text
        options: list[Rule] = []
        if may_end(self.position) and text not in seen:
            options.append((_AfterItem(array, seen | {text}),))
        # The bytes with which this item would go on as an earlier one does.
        repeating = {item[len(text)] for item in seen if item.startswith(text) and item != text}
        for byte, after in successors(self.position).items():
            may_repeat = byte in repeating
            longer = text + bytes([byte]) if self.keeps_text or may_repeat else _new_text(seen)
            rest = _InsideItem(array, seen, longer, after, self.keeps_text)
            if not may_repeat or rest.shortest < math.inf:
                options.append((between(byte, byte), rest))
        return options

    @property
    def shortest(self) -> float:
        this_item = _bytes_to_new_item(self.position, self.text, self.seen)
        return this_item + self.array.bytes_after(len(self.seen) + 1)

    def relaxed(self, horizon: float) -> Nonterminal:
        if any(item.startswith(self.text) for item in self.seen):
            return self._replace(keeps_text=False)
        position = relax(self.position, horizon)
        return self._replace(text=_new_text(self.seen), position=position, keeps_text=False)


def _new_text(seen: frozenset[bytes]) -> bytes:
    """A stand-in for any text that starts no earlier item. JSON never holds the byte 0xFF."""
    return b"\xff%d\xff" % len(seen)


@lru_cache(1024)
def _bytes_to_new_item(position: Position, written: bytes, seen: frozenset[bytes]) -> float:
    """The fewest bytes that make `written` an item that is not among `seen`."""
    similar = {item for item in seen if item.startswith(written)}
    prefixes = {item[:end] for item in similar for end in range(len(written), len(item) + 1)}
    for total, text, after in _prefixes_by_length(position, written):
        if text not in prefixes or (may_end(after) and text not in similar):
            return total - len(written)
    return math.inf


def _prefixes_by_length(
    position: Position, written: bytes
) -> Iterator[tuple[float, bytes, Position]]:
    """Every prefix of an item that begins with `written`, by an A* search.

    Each comes as the length of its shortest item, its text and its position, in that order.
    """
    # The second entry makes the longer of two equally good prefixes come first.
    queue = [(len(written) + positions.shortest(position), 0, written, position)]
    while queue:
        total, _, text, position = heappop(queue)
        yield total, text, position
        following = successors(position)
        left = {after: positions.shortest(after) for after in set(following.values())}
        for byte, after in following.items():
            longer = text + bytes([byte])
            heappush(queue, (len(longer) + left[after], -len(longer), longer, after))
