"""Sets of characters, as the regular expressions of JavaScript, Python and Rust understand them."""

import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

Ranges = tuple[tuple[int, int], ...]  # of code points: inclusive, sorted and apart

LAST = 0x10FFFF
_LAST_ASSIGNED = 0x3FFFF  # but for a few marks and private use
_LAST_CASED = 0x1E943
_SMALL_SET = 256  # characters, which are quicker to go through than all those that have a case


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """The union of ranges that may overlap."""
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            last_low, last_high = result[-1]
            result[-1] = (last_low, max(high, last_high))
        else:
            result.append((low, high))
    return tuple(result)


def complement(ranges: Ranges) -> Ranges:
    """All other code points."""
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), LAST]
    return tuple((low, high) for low, high in zip(starts, ends, strict=True) if low <= high)


def clipped(ranges: Ranges, first: int, last: int) -> Ranges:
    """The part of the ranges that lies from `first` to `last`."""
    return tuple(
        (max(low, first), min(high, last)) for low, high in ranges if low <= last and high >= first
    )


def ranges_of(text: str) -> Ranges:
    """The characters of a text."""
    return merged((ord(character), ord(character)) for character in text)


class CharacterSet(NamedTuple):
    """A character class, bounded from both sides, since engines differ on such classes as `\\w`.

    A text that must match is written from `sure`. One that must not match avoids `possible`.
    """

    sure: Ranges  # what every engine matches
    possible: Ranges  # what any engine does

    @classmethod
    def of(cls, ranges: Ranges) -> "CharacterSet":
        """A class that all engines agree on."""
        return cls(ranges, ranges)

    @classmethod
    def union(cls, sets: list["CharacterSet"]) -> "CharacterSet":
        disputed = {each for each in sets if each.sure != each.possible}
        if any(each.negated() in disputed for each in disputed):  # such as [\s\S]
            return ANY
        return cls(
            merged(span for each in sets for span in each.sure),
            merged(span for each in sets for span in each.possible),
        )

    def negated(self) -> "CharacterSet":
        return CharacterSet(complement(self.possible), complement(self.sure))

    def in_any_case(self) -> "CharacterSet":
        return CharacterSet(_in_any_case(self.sure), _in_any_case(self.possible))


ANY = CharacterSet.of(((0, LAST),))
_LINE_END = CharacterSet(ranges_of("\n"), ranges_of("\n\r\u2028\u2029"))
DOT = _LINE_END.negated()

_DIGITS = ranges_of("0123456789")
_WORD = merged([*_DIGITS, (ord("A"), ord("Z")), (ord("_"), ord("_")), (ord("a"), ord("z"))])
_SPACE = ranges_of(" \t\n\r\f\v")
_OTHER_SPACE = (
    *ranges_of("\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
    (0x2000, 0x200A),
)
# The blocks that hold other scripts' digits, or may come to.
_OTHER_DIGITS = (
    (0x660, 0x1CFF),
    (0xA620, 0xABFF),
    (0xFF10, 0xFF19),
    (0x10000, 0x1EFFF),
    (0x1FBF0, 0x1FBF9),
)
_FIRST_OTHER_LETTER = 0xAA
SHORTHANDS = {
    "d": CharacterSet(_DIGITS, (*_DIGITS, *_OTHER_DIGITS)),
    "w": CharacterSet(_WORD, (*_WORD, (_FIRST_OTHER_LETTER, LAST))),
    "s": CharacterSet(_SPACE, merged([*_SPACE, *_OTHER_SPACE])),
}


def category(name: str) -> CharacterSet | None:
    """A general category of Unicode, such as L or Lu, or None if there is no such category."""
    runs = _category_runs()
    sure = merged(span for kind, span in runs if name in (kind, kind[0]))
    unassigned = [span for kind, span in runs if kind == "Cn"]  # a later Unicode may fill them
    possible = merged([*sure, *unassigned, (_LAST_ASSIGNED, LAST)])
    return CharacterSet(sure, possible) if sure else None


@cache
def _category_runs() -> list[tuple[str, tuple[int, int]]]:
    """Each run of code points of one category, with that category's name."""
    runs = []
    low = 0
    categories = map(unicodedata.category, map(chr, range(_LAST_ASSIGNED + 1)))
    for kind, run in groupby(categories):
        count = len(list(run))
        runs.append((kind, (low, low + count - 1)))
        low += count
    return runs


def _in_any_case(ranges: Ranges) -> Ranges:
    if sum(high - low for low, high in ranges) < _SMALL_SET:
        pairs = _case_pairs(code for low, high in ranges for code in range(low, high + 1))
    else:
        pairs = [
            (code, other)
            for code, other in _all_case_pairs()
            if any(low <= code <= high for low, high in ranges)
        ]
    return merged([*ranges, *((other, other) for _, other in pairs)])


def _case_pairs(codes: Iterable[int]) -> list[tuple[int, int]]:
    """Each of these that has exactly one other case, with that other."""
    swapped = ((code, chr(code).swapcase()) for code in codes)
    return [
        (code, ord(other))
        for code, other in swapped
        if len(other) == 1 and other != chr(code) and other.swapcase() == chr(code)
    ]


@cache
def _all_case_pairs() -> list[tuple[int, int]]:
    return _case_pairs(range(_LAST_CASED + 1))
