"""A deterministic automaton (DFA) for the texts that match some patterns and not others.

The patterns become one nondeterministic automaton (NFA), by Thompson's construction. Each is a
lookahead from the start of the text: positive if it is wanted, and negative if not.

The subset construction then makes a DFA state of each set of threads. A thread is a node of the
NFA with the lookaheads that it still depends on, each of which is itself a set of threads.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from rwkv_web.cooperative import Pausable
from rwkv_web.text.grammar.regex import characters
from rwkv_web.text.grammar.regex.characters import CharacterSet, Ranges
from rwkv_web.text.grammar.regex.parser import (
    Alternation,
    Expression,
    Lookahead,
    Repetition,
    UnsupportedPatternError,
    parse,
)

MAX_STATES = 20_000
_MAX_NODES = 50_000
_MAX_VISITS = 1_000_000  # of threads, for one automaton
_PENDING_PER_VISIT = 4  # lookaheads that take as long to copy
# In units of a `Budget`.
_WORK_PER_VISIT = 2
_WORK_PER_READ = 2

Spend = Callable[[int], None]  # is told of work, and raises if there has been too much

Pending = frozenset[tuple[bool, "Threads"]]  # whether each lookahead is positive, and its state
Thread = tuple[int, Pending]
Threads = frozenset[Thread]

_ACCEPT = 0  # the node after a match, which reads any further text
_NONE_PENDING: Pending = frozenset()
_ACCEPTED: Thread = (_ACCEPT, _NONE_PENDING)
_ALWAYS: Threads = frozenset([_ACCEPTED])  # the state that accepts whatever follows
_FIRST_SURROGATE, _LAST_SURROGATE = 0xD800, 0xDFFF


@dataclass(frozen=True, eq=False)
class Dfa:
    """A deterministic automaton over characters. It starts in state 0, and may have dead ends."""

    edges: list[dict[int, Ranges]]  # by state: for each next state, the characters that lead there
    accepts: list[bool]  # by state


def automaton(wanted: tuple[str, ...], unwanted: tuple[str, ...], spend: Spend) -> Pausable[Dfa]:
    """The DFA for texts in which all of `wanted` are found, and none of `unwanted`."""
    lookaheads = []
    for patterns, positive in [(wanted, True), (unwanted, False)]:
        for pattern in patterns:
            lookaheads.append(Lookahead(_anywhere(pattern), positive))
            yield
    nfa = _Nfa(Alternation((tuple(lookaheads),)), spend)

    states = [nfa.first_state()]
    numbers: dict[Threads, int] = {}  # state 0 is left out, since only there does ^ match
    edges = []
    accepts: list[bool] = []
    for state in states:  # which grows meanwhile
        classes_to: dict[int, list[int]] = {}
        for character_class in range(len(nfa.classes)):
            yield
            following = nfa.read(state, character_class)
            if not following:
                continue
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            classes_to.setdefault(numbers[following], []).append(character_class)
        edges.append({to: _union(nfa.classes, tuple(group)) for to, group in classes_to.items()})
        accepts.append(nfa.accepts(state, at_start=not accepts))
        if len(states) > MAX_STATES:
            raise _too_large()
    return Dfa(edges, accepts)


class Matcher:
    """Looks for one pattern in texts. It builds only the states that those texts lead through."""

    def __init__(self, pattern: str, spend: Spend) -> None:
        self._nfa = _Nfa(_anywhere(pattern), spend)
        self._first_state = self._nfa.first_state()
        # The first character of each range, in order, with its class.
        self._range_starts = sorted(
            (low, character_class)
            for character_class, ranges in enumerate(self._nfa.classes)
            for low, _ in ranges
        )

    def is_found_in(self, text: str) -> bool:
        state = self._first_state
        for code in map(ord, text):
            if _FIRST_SURROGATE <= code <= _LAST_SURROGATE:  # these are in no class
                return False
            _, character_class = self._range_starts[
                bisect_right(self._range_starts, (code, math.inf)) - 1
            ]
            state = self._nfa.read(state, character_class)
            if not state:
                return False
        return self._nfa.accepts(state, at_start=not text)


def _anywhere(pattern: str) -> Alternation:
    """The pattern, after any text."""
    return Alternation(((Repetition(characters.ANY, 0, math.inf), parse(pattern)),))


@dataclass
class _Node:
    """A node of the NFA. Only a "read" takes a character."""

    kind: Literal["read", "fork", "lookahead", "^", "$"]
    then: list[int]  # the nodes that follow
    reads: int = 0  # of a "read": the number of its set of characters
    positive: bool = True  # of a "lookahead"
    body: int = 0  # of a "lookahead": its first node


class _Nfa:
    """The nondeterministic automaton of an expression, and how its sets of threads move."""

    def __init__(self, expression: Expression, spend: Spend) -> None:
        self._spend = spend
        self._nodes = [_Node("read", [_ACCEPT])]
        self._set_numbers = {characters.ANY.sure: 0}
        self._read_cache: dict[tuple[Threads, int], Threads] = {}
        self._visits = 0
        self._first_node = self._add(expression, _ACCEPT, must_match=True)
        classes = self._equivalence_classes()
        self._sets_holding = list(classes)  # by class
        self.classes = tuple(classes.values())

    def first_state(self) -> Threads:
        return self._closure([(self._first_node, _NONE_PENDING)], at_start=True)

    def read(self, state: Threads, character_class: int) -> Threads:
        """The state after any character of this class."""
        self._spend(_WORK_PER_READ)
        known = self._read_cache.get((state, character_class))
        if known is not None:
            return known
        self._visit(len(state))
        threads = []
        for number, pending in state:
            node = self._nodes[number]
            if node.kind != "read" or node.reads not in self._sets_holding[character_class]:
                continue
            moved = [(positive, self.read(body, character_class)) for positive, body in pending]
            undecided = _undecided(moved)
            if undecided is not None:
                threads.append((node.then[0], undecided))
        following = self._closure(threads)
        self._read_cache[state, character_class] = following
        return following

    def accepts(self, state: Threads, at_start: bool) -> bool:
        """Whether the text may end here: a thread has matched, and its lookaheads hold."""
        return any(
            number == _ACCEPT
            and all(self.accepts(body, at_start) == positive for positive, body in pending)
            for number, pending in self._closure(list(state), at_start, at_end=True)
        )

    def _closure(
        self, threads: list[Thread], at_start: bool = False, at_end: bool = False
    ) -> Threads:
        """The threads that these lead to before another character is read."""
        waiting = []
        seen = set()
        while threads:
            thread = threads.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self._visit(1)
            number, pending = thread
            node = self._nodes[number]
            if node.kind == "read" or (node.kind == "$" and not at_end):
                waiting.append(thread)
            elif node.kind == "lookahead":
                body = self._closure([(node.body, _NONE_PENDING)], at_start, at_end)
                self._visit(len(pending) // _PENDING_PER_VISIT)
                undecided = _undecided([*pending, (node.positive, body)])
                if undecided is not None:
                    threads.append((node.then[0], undecided))
            elif node.kind != "^" or at_start:
                threads += [(following, pending) for following in node.then]
        return _ALWAYS if _ACCEPTED in seen else frozenset(waiting)

    def _add(
        self, expression: Expression, then: int, must_match: bool, in_loop: bool = False
    ) -> int:
        """Add nodes that match `expression` and go on to the node `then`, and give the first.

        `must_match` is false inside a negative lookahead. `in_loop` says that the expression is
        the whole body of an unbounded repetition.
        """
        self._visit(1)
        match expression:
            case CharacterSet():
                ranges = _ranges_to_read(expression, must_match, in_loop)
                number = self._set_numbers.setdefault(ranges, len(self._set_numbers))
                return self._append(_Node("read", [then], reads=number))
            case Alternation(options):
                firsts = []
                for option in options:
                    first = then
                    for part in reversed(option):
                        first = self._add(part, first, must_match, in_loop and len(option) == 1)
                    firsts.append(first)
                return self._append(_Node("fork", firsts))
            case Lookahead(body, positive):
                first = self._add(body, _ACCEPT, must_match if positive else not must_match)
                return self._append(_Node("lookahead", [then], positive=positive, body=first))
            case Repetition():
                return self._add_repetition(expression, then, must_match)
            case anchor:
                return self._append(_Node(anchor, [then]))

    def _add_repetition(self, repetition: Repetition, then: int, must_match: bool) -> int:
        """Add the nodes of a repetition, and return the first.

        They are built backwards: the optional copies or the loop, then the required copies.
        """
        body = repetition.body
        unbounded = repetition.most == math.inf
        first = then
        if unbounded:
            loop = _Node("fork", [then])
            first = self._append(loop)
            loop.then.append(self._add(body, first, must_match, in_loop=True))
        else:
            for _ in range(int(repetition.most) - repetition.least):
                copy = self._add(body, first, must_match)
                first = self._append(_Node("fork", [copy, then]))
        for _ in range(repetition.least):
            first = self._add(body, first, must_match, in_loop=unbounded)
        return first

    def _append(self, node: _Node) -> int:
        if len(self._nodes) >= _MAX_NODES:
            raise _too_large()
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _equivalence_classes(self) -> dict[frozenset[int], Ranges]:
        """All characters, in classes that no node tells apart, keyed by the sets that hold them."""
        spans = [span for ranges in self._set_numbers for span in ranges]
        spans.append((_FIRST_SURROGATE, _LAST_SURROGATE))
        cuts = sorted({cut for low, high in spans for cut in (low, high + 1)})
        holders: list[list[int]] = [[] for _ in pairwise(cuts)]  # of each piece between two cuts
        for ranges, number in self._set_numbers.items():
            for low, high in ranges:
                covered = holders[bisect_left(cuts, low) : bisect_left(cuts, high + 1)]
                self._visit(len(covered))
                for sets in covered:
                    sets.append(number)
        pieces: dict[frozenset[int], list[tuple[int, int]]] = {}
        for (low, end), sets in zip(pairwise(cuts), holders, strict=True):
            if not _FIRST_SURROGATE <= low <= _LAST_SURROGATE:
                pieces.setdefault(frozenset(sets), []).append((low, end - 1))
        return {sets: characters.merged(spans) for sets, spans in pieces.items()}

    def _visit(self, count: int) -> None:
        self._visits += count
        if self._visits > _MAX_VISITS:
            raise _too_large()
        self._spend(_WORK_PER_VISIT * count)


def _ranges_to_read(members: CharacterSet, must_match: bool, in_loop: bool) -> Ranges:
    """The characters that are safe to take for this class, whichever engine checks the text."""
    if not must_match:
        return members.possible
    # JavaScript may read an emoji as two surrogates, which only a loop counts the same as one.
    if not in_loop and characters.clipped(members.sure, _FIRST_SURROGATE, _LAST_SURROGATE):
        return characters.clipped(members.sure, 0, 0xFFFF)
    return members.sure


def _undecided(lookaheads: list[tuple[bool, Threads]]) -> Pending | None:
    """The lookaheads whose outcome is still open, or None if one has gone the wrong way."""
    undecided = []
    for positive, body in lookaheads:
        has_matched = body == _ALWAYS
        if body and not has_matched:
            undecided.append((positive, body))
        elif has_matched != positive:
            return None
    return frozenset(undecided)


@lru_cache(1024)
def _union(classes: tuple[Ranges, ...], chosen: tuple[int, ...]) -> Ranges:
    return characters.merged(span for index in chosen for span in classes[index])


def _too_large() -> UnsupportedPatternError:
    return UnsupportedPatternError("it takes too many states to follow, so lower its counts")
