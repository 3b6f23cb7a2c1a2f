"""One deterministic automaton for the texts that hold some patterns and lack others.

A pattern becomes a graph of steps. A thread is a step and the lookaheads that it still waits on,
and a state is a set of threads. Each pattern is itself a lookahead from the start of the text.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from rwkv_web.text.grammar.regex import characters
from rwkv_web.text.grammar.regex.characters import CharacterSet, Ranges
from rwkv_web.text.grammar.regex.parser import (
    Branches,
    Counted,
    Expression,
    Lookahead,
    UnsupportedPatternError,
    parse,
)

MAX_STATES = 20_000
_MAX_STEPS = 50_000
_MAX_WORK = 1_000_000  # threads visited, a few seconds in a browser

Threads = frozenset[tuple[int, frozenset[tuple[bool, "Threads"]]]]
Waits = frozenset[tuple[bool, Threads]]  # whether each lookahead is wanted, and its state

_MATCHED = 0  # the step after which any text may follow
_ALWAYS: Threads = frozenset([(_MATCHED, frozenset())])
_SURROGATES = (0xD800, 0xDFFF)


@dataclass(frozen=True, eq=False)
class Dfa:
    """State 0 is the first. A state may be a dead end."""

    edges: list[dict[int, Ranges]]  # by state: the characters that lead to each next state
    accepts: list[bool]


@lru_cache(64)
def automaton(wanted: tuple[str, ...], unwanted: tuple[str, ...] = ()) -> Dfa:
    """A pattern may match anywhere in the text, unless it is anchored."""
    graph = _StepGraph()
    looks = [
        Lookahead(Branches(((Counted(characters.ANY, 0, math.inf), parse(pattern)),)), is_wanted)
        for is_wanted, patterns in ((True, wanted), (False, unwanted))
        for pattern in patterns
    ]
    entry = graph.add(Branches((tuple(looks),)), _MATCHED, True)
    classes = graph.classes()
    states = [graph.closure([(entry, frozenset())], at_start=True)]
    numbers: dict[Threads, int] = {}  # not the first, which alone is at the start
    edges = []
    for state in states:
        groups: dict[int, list[int]] = {}
        for index in range(len(classes)):
            if following := graph.read(state, index):
                if following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                groups.setdefault(numbers[following], []).append(index)
        edges.append({to: _union(classes, tuple(group)) for to, group in groups.items()})
        if len(states) > MAX_STATES:
            raise _too_large()
    return Dfa(edges, [graph.ends(state, number == 0) for number, state in enumerate(states)])


def matches(pattern: str, text: str) -> bool:
    dfa, state = automaton((pattern,)), 0
    for code in map(ord, text):
        for to, ranges in dfa.edges[state].items():
            if (at := bisect_right(ranges, (code, math.inf))) and ranges[at - 1][1] >= code:
                state = to
                break
        else:
            return False
    return dfa.accepts[state]


@dataclass
class _PatternStep:
    kind: str  # "read", "fork", "look", "^" or "$"
    then: list[int]
    reads: int = 0  # the number of its set of characters
    look: tuple[bool, int] = (True, 0)  # whether it is wanted, and its first step


class _StepGraph:
    def __init__(self) -> None:
        self._steps = [_PatternStep("read", [_MATCHED])]
        self._sets = {characters.ANY.sure: 0}
        self._members: list[frozenset[int]] = []  # by class: the sets that hold it
        self._read: dict[tuple[Threads, int], Threads] = {}
        self._work = 0

    def add(self, expression: Expression, then: int, sure: bool, loops: bool = False) -> int:
        """The first step of `expression`. What must not match is read widely, so not `sure`.

        JavaScript may read an emoji as two characters, which is harmless only where it `loops`.
        """
        self._spend(1)
        match expression:
            case CharacterSet():
                ranges = expression.sure if sure else expression.possible
                if sure and not loops and characters.clipped(ranges, *_SURROGATES):
                    ranges = characters.clipped(ranges, 0, 0xFFFF)
                step = _PatternStep("read", [then], self._sets.setdefault(ranges, len(self._sets)))
            case Branches(options):
                step = _PatternStep("fork", [])
                for option in options:
                    first = then
                    for part in reversed(option):
                        first = self.add(part, first, sure, loops and len(option) == 1)
                    step.then.append(first)
            case Lookahead(body, wanted):
                look = self.add(body, _MATCHED, sure == wanted)
                step = _PatternStep("look", [then], look=(wanted, look))
            case Counted():
                return self._add_counted(expression, then, sure)
            case anchor:
                step = _PatternStep(anchor, [then])
        return self._number(step)

    def _add_counted(self, counted: Counted, then: int, sure: bool) -> int:
        first = then
        if counted.most == math.inf:
            first = self._number(loop := _PatternStep("fork", [then]))
            loop.then.append(self.add(counted.body, first, sure, True))
        else:
            for _ in range(int(counted.most) - counted.least):
                first = self._number(
                    _PatternStep("fork", [self.add(counted.body, first, sure), then])
                )
        for _ in range(counted.least):
            first = self.add(counted.body, first, sure, counted.most == math.inf)
        return first

    def _number(self, step: _PatternStep) -> int:
        if len(self._steps) >= _MAX_STEPS:
            raise _too_large()
        self._steps.append(step)
        return len(self._steps) - 1

    def classes(self) -> tuple[Ranges, ...]:
        """All characters, in classes that no step tells apart."""
        spans = [_SURROGATES, *(span for ranges in self._sets for span in ranges)]
        cuts = sorted({cut for low, high in spans for cut in (low, high + 1)})
        holders: list[list[int]] = [[] for _ in cuts[1:]]
        for ranges, number in self._sets.items():
            for low, high in ranges:
                inside = holders[bisect_left(cuts, low) : bisect_left(cuts, high + 1)]
                self._spend(len(inside))
                for holder in inside:
                    holder.append(number)
        classes: dict[frozenset[int], list[tuple[int, int]]] = {}
        for (low, end), holder in zip(pairwise(cuts), holders, strict=True):
            if not _SURROGATES[0] <= low <= _SURROGATES[1]:
                classes.setdefault(frozenset(holder), []).append((low, end - 1))
        self._members = list(classes)
        return tuple(map(characters.merged, classes.values()))

    def closure(
        self, threads: list[tuple[int, Waits]], at_start: bool = False, at_end: bool = False
    ) -> Threads:
        """The threads that these lead to before another character is read."""
        found, seen = [], set()
        while threads:
            if (thread := threads.pop()) in seen:
                continue
            seen.add(thread)
            self._spend(1)
            step, waits = self._steps[thread[0]], thread[1]
            if step.kind == "read" or (step.kind == "$" and not at_end):
                found.append(thread)
            elif step.kind == "look":
                look = self.closure([(step.look[1], frozenset())], at_start, at_end)
                if (left := _unsettled([*waits, (step.look[0], look)])) is not None:
                    threads.append((step.then[0], left))
            elif step.kind != "^" or at_start:
                threads += [(following, waits) for following in step.then]
        return _ALWAYS if (_MATCHED, frozenset()) in seen else frozenset(found)

    def read(self, state: Threads, index: int) -> Threads:
        """The state after a character of this class."""
        if (known := self._read.get((state, index))) is not None:
            return known
        self._spend(len(state))
        threads = []
        for number, waits in state:
            step = self._steps[number]
            if step.kind == "read" and step.reads in self._members[index]:
                left = _unsettled([(wanted, self.read(look, index)) for wanted, look in waits])
                if left is not None:
                    threads.append((step.then[0], left))
        self._read[state, index] = self.closure(threads)
        return self._read[state, index]

    def ends(self, state: Threads, at_start: bool) -> bool:
        return any(
            number == _MATCHED
            and all(self.ends(look, at_start) == wanted for wanted, look in waits)
            for number, waits in self.closure(list(state), at_start, at_end=True)
        )

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def _unsettled(looks: list[tuple[bool, Threads]]) -> Waits | None:
    """The lookaheads whose outcome is still open, or None if one has gone the wrong way."""
    left = []
    for wanted, look in looks:
        if look and look != _ALWAYS:
            left.append((wanted, look))
        elif bool(look) != wanted:
            return None
    return frozenset(left)


@lru_cache(1024)
def _union(classes: tuple[Ranges, ...], chosen: tuple[int, ...]) -> Ranges:
    return characters.merged(span for index in chosen for span in classes[index])


def _too_large() -> UnsupportedPatternError:
    return UnsupportedPatternError("it takes too many states to follow, so lower its counts")
