"""The rules that a grammar over bytes is made of.

A rule is a tuple of symbols to be matched in turn, so `a + b` is one rule after another and `()`
matches the empty text. A symbol is literal bytes, a set of bytes, or a nonterminal.
"""

import math
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple, Protocol


class Nonterminal(Protocol):
    """A symbol that stands for any one of its options, which may be worked out on demand."""

    @property
    def options(self) -> Collection["Rule"]: ...

    @property
    def shortest(self) -> float:
        """A number of bytes that is enough to match it, or infinity if nothing does."""

    def relaxed(self, horizon: float) -> "Nonterminal":
        """The same symbol, without limits that the next `horizon` bytes hardly depend on.

        It allows at least the same bytes. Dropping a count such as `maxLength` lets many
        positions share one cached mask.
        """


Symbol = bytes | frozenset[int] | Nonterminal  # a set matches any one of its bytes
Rule = tuple[Symbol, ...]


class Alternatives:
    """A nonterminal that lists its options. They may be added later, so a grammar can recurse."""

    def __init__(self, options: Iterable[Rule] = ()) -> None:
        self.options = list(options)
        # An upper bound until `positions.start` has seen the whole grammar.
        self.shortest = min(map(length, self.options), default=math.inf)

    def relaxed(self, horizon: float) -> Nonterminal:
        return self


class Reference:
    """A nonterminal that stands for an entry of a table of `Alternatives`.

    Use one wherever rules can form a long chain, as a schema's references or properties do.
    Python frees a chain of objects by recursion, which in Pyodide overflows the browser's stack
    and ends the interpreter. Entries that refer to each other through their table form no chain.
    """

    __slots__ = ("_index", "_table")

    def __init__(self, table: list[Alternatives], target: Alternatives) -> None:
        """Add `target` to the table, and refer to it."""
        self._table = table
        self._index = len(table)
        table.append(target)

    @property
    def target(self) -> Alternatives:
        return self._table[self._index]

    @property
    def options(self) -> list[Rule]:
        return self._table[self._index].options

    @property
    def shortest(self) -> float:
        return self._table[self._index].shortest

    def relaxed(self, horizon: float) -> Nonterminal:
        return self


class Repeat(NamedTuple):
    """A nonterminal for `least` to `most` matches of `body`, which never matches the empty text."""

    body: Alternatives
    least: int
    most: float

    @property
    def options(self) -> list[Rule]:
        again = Repeat(self.body, max(self.least - 1, 0), self.most - 1)
        more: Rule = (self.body, again) if again.most else (self.body,)
        return [more] if self.least else [more, ()]

    @property
    def shortest(self) -> float:
        return self.least * self.body.shortest if self.least else 0

    def relaxed(self, horizon: float) -> Nonterminal:
        if self.most <= horizon:
            return self
        return Repeat(self.body, int(min(self.least, horizon)), math.inf)


@cache
def between(low: int, high: int) -> frozenset[int]:
    """The symbol for any one byte from `low` to `high`."""
    return frozenset(range(low, high + 1))


def literal(text: bytes) -> Rule:
    """The rule for exactly these bytes."""
    return (text,) if text else ()


def either(*options: Rule) -> Rule:
    """The rule for any one of these. With none, it matches nothing."""
    return (Alternatives(options),)


def optional(rule: Rule) -> Rule:
    """The rule for this one or the empty text."""
    return either((), rule)


def repeat(body: Rule, least: int, most: float) -> Rule:
    """The rule for `least` to `most` matches of `body`, which must not match the empty text."""
    if least > most:
        return either()
    if most == 0:
        return ()
    return (Repeat(Alternatives([body]), least, most),)


def length(rule: Rule) -> float:
    """A number of bytes that is enough to match the rule, or infinity if nothing does."""
    total = 0.0
    for symbol in rule:
        if isinstance(symbol, bytes):
            total += len(symbol)
        elif isinstance(symbol, frozenset):
            total += 1
        else:
            total += symbol.shortest
    return total
