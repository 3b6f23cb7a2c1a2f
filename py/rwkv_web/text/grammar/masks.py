"""Token masks, which keep sampling inside a grammar and finish it before the tokens run out."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.errors import OptionError
from rwkv_web.text.grammar.positions import (
    Position,
    advance,
    may_end,
    nesting,
    next_bytes,
    relax,
    shortest,
    successors,
)
from rwkv_web.text.sampling import SORT_LIMIT, Draw

Indices = NDArray[np.intp]

MAX_NESTING = 200  # in Pyodide, freeing a much deeper position would overflow the stack

_CACHED_MASK_BYTES = 8 * 2**20
_CACHED_MASKS = 4096
_MAX_STATES = 8192  # after which the automaton is begun afresh
_DEAD = 0  # the automaton's state for the empty position
_UNKNOWN = -1  # in its table, for a state whose transitions have not been needed yet


@dataclass(frozen=True)
class Mask:
    """A set of allowed tokens. It lists the allowed ids or, if they are most of many, the rest."""

    ids: Indices
    allows: bool  # whether `ids` are the allowed ones

    @classmethod
    def of(cls, allowed: NDArray[np.bool_]) -> "Mask":
        count = np.count_nonzero(allowed)
        if not count:
            raise OptionError("The tokenizer has no token for a byte that the format needs.")
        allows = bool(count <= max(len(allowed) // 2, SORT_LIMIT))
        return cls(np.flatnonzero(allowed if allows else ~allowed), allows)

    def as_flags(self, size: int) -> NDArray[np.bool_]:
        """For each of `size` ids, whether it is allowed."""
        flags = np.full(size, not self.allows)
        flags[self.ids] = self.allows
        return flags

    def draw(self, logits: Floats, draw: Draw) -> int:
        """Sample an allowed token. The logits of the others may be overwritten."""
        if self.allows:
            return int(self.ids[draw(logits[self.ids], self.ids)])
        logits[self.ids] = -np.inf
        return draw(logits, None)


class Masks:
    """The masks of one grammar and one vocabulary, made on demand and shared between requests."""

    def __init__(
        self, start: Position, token_bytes: Sequence[bytes], end_ids: Sequence[int]
    ) -> None:
        self.start = start
        self.end_ids = [token for token in end_ids if token < len(token_bytes)]
        self.token_bytes = token_bytes
        lengths = np.fromiter(map(len, token_bytes), np.intp, len(token_bytes))
        self._joined = np.frombuffer(b"".join(token_bytes), np.uint8)
        self._ends = lengths.cumsum()  # of each token, in `_joined`
        self._text_tokens = np.flatnonzero(lengths)  # those that have bytes
        self._starts = (self._ends - lengths)[self._text_tokens]
        self._longest = int(lengths.max())
        self._automaton = _LazyDfa()
        self._cache: OrderedDict[Position, Mask] = OrderedDict()  # least recently used first
        self._cache_bytes = 0

    def follow(self, max_tokens: int) -> "Constraint":
        """Begin a sequence that must be whole within this many tokens."""
        return Constraint(self, max_tokens)

    def at(self, position: Position) -> Mask:
        """The tokens that may come next. It may allow a few too many, as it is relaxed."""
        return run_to_end(self.at_pausably(position))

    def at_pausably(self, position: Position) -> Pausable[Mask]:
        position = relax(position, self._longest)
        if position in self._cache:
            self._cache.move_to_end(position)
            return self._cache[position]
        states = yield from self._states_after_tokens(position, self._current_automaton())
        if position in self._cache:  # another sequence got there during a pause
            return self._cache[position]
        mask = Mask.of(states != _DEAD)
        self._cache[position] = mask
        self._cache_bytes += mask.ids.nbytes
        while self._cache_bytes > _CACHED_MASK_BYTES or len(self._cache) > _CACHED_MASKS:
            _, evicted = self._cache.popitem(last=False)
            self._cache_bytes -= evicted.ids.nbytes
        return mask

    def finishing(self, position: Position, budget: int) -> Mask:
        """The tokens after which `budget` bytes can finish the text, or else the nearest to it."""
        automaton = self._current_automaton()
        states = run_to_end(self._states_after_tokens(relax(position, math.inf), automaton))
        return _within_budget(np.array(automaton.shortest)[states], budget)

    def bytewise(self, position: Position, budget: int) -> Mask:
        """As `finishing`, but exact, and among the tokens of one byte."""
        after = {bytes([byte]): shortest(to) for byte, to in successors(position).items()}
        needed = np.array([after.get(data, math.inf) for data in self.token_bytes])
        needed[self.end_ids] = 0 if may_end(position) else math.inf
        return _within_budget(needed, budget)

    def _current_automaton(self) -> "_LazyDfa":
        if len(self._automaton.shortest) > _MAX_STATES:
            self._automaton = _LazyDfa()
        return self._automaton

    def _states_after_tokens(self, position: Position, automaton: "_LazyDfa") -> Pausable[Indices]:
        """The automaton's state after each token. All tokens advance together, a byte at a time."""
        first = automaton.state_of(position)
        result = np.full(len(self.token_bytes), _DEAD, np.intp)
        # For each token that is still being read: its id, its next byte's place, and its state.
        tokens = self._text_tokens
        cursors = self._starts
        states = np.full(len(tokens), first, np.intp)
        while len(tokens):
            states = yield from automaton.step(states, self._joined[cursors])
            result[tokens] = states
            cursors = cursors + 1
            unfinished = np.flatnonzero((states != _DEAD) & (cursors < self._ends[tokens]))
            tokens, cursors, states = tokens[unfinished], cursors[unfinished], states[unfinished]
        result[self.end_ids] = first if may_end(position) else _DEAD
        return result


class Constraint:
    """One sequence's progress through a grammar. It is the sampler's `TokenConstraint`."""

    def __init__(self, masks: Masks, max_tokens: int) -> None:
        # Whether a limit has made the text end sooner than the model would.
        self.closed_early = False
        self._masks = masks
        self._position = masks.start
        self._tokens_left = max_tokens
        self._next_mask: Mask | None = None

    @property
    def finished(self) -> bool:
        """Whether the text is whole, and nothing could be added to it."""
        return may_end(self._position) and not next_bytes(self._position)

    def resume(self, tokens: Sequence[int], closed_early: bool) -> Pausable[None]:
        """Move past tokens that an earlier run has drawn, none of which ends the text."""
        self.closed_early = closed_early
        self._tokens_left -= len(tokens)
        for token in tokens:
            self._position = advance(self._position, self._masks.token_bytes[token])
            yield

    def prepare(self) -> Pausable[None]:
        """Build the mask for the next `draw` ahead of it."""
        self._next_mask = yield from self._masks.at_pausably(self._position)

    def allowed_tokens(self) -> NDArray[np.bool_]:
        mask = self._next_mask or self._masks.at(self._position)
        return mask.as_flags(len(self._masks.token_bytes))

    def draw(self, logits: Floats, draw: Draw) -> int:
        """Sample the next token, and move past it.

        The cached mask nearly always serves. If its token cannot stand, a stricter one is made.
        """
        self._tokens_left -= 1
        budget = self._tokens_left  # in bytes, since at worst each byte takes a token
        position = self._position
        mask = self._next_mask or self._masks.at(position)
        self._next_mask = None
        token, after = self._draw_from(mask, logits, draw)

        too_long = shortest(after) > budget
        if after and (too_long or nesting(after) > MAX_NESTING):
            self.closed_early = True
            if not too_long:
                budget = 0  # too deep, so take only tokens that lead to the end
            token, after = self._draw_from(self._masks.finishing(position, budget), logits, draw)

        # The end must stay within the budget, or else come nearer. A relaxed mask can miss that.
        if shortest(after) > max(budget, shortest(position) - 1, 0):
            token, after = self._draw_from(self._masks.bytewise(position, budget), logits, draw)
        self._position = after
        return token

    def _draw_from(self, mask: Mask, logits: Floats, draw: Draw) -> tuple[int, Position]:
        """A token, and the position that it would lead to."""
        token = mask.draw(logits, draw)
        data = b"" if token in self._masks.end_ids else self._masks.token_bytes[token]
        return token, advance(self._position, data)


class _LazyDfa:
    """A deterministic automaton whose states are the positions met so far, numbered in turn."""

    def __init__(self) -> None:
        self.shortest: list[float] = []  # by state
        self._positions: list[Position] = []
        self._states: dict[Position, int] = {}
        self._table = np.full((64, 256), _UNKNOWN, np.intp)  # [state, byte]
        self.state_of(frozenset())  # _DEAD

    def state_of(self, position: Position) -> int:
        if position not in self._states:
            if len(self._positions) == len(self._table):
                self._table = np.concatenate([self._table, np.full_like(self._table, _UNKNOWN)])
            self._states[position] = len(self._positions)
            self._positions.append(position)
            self.shortest.append(shortest(position))
        return self._states[position]

    def step(self, states: Indices, data: NDArray[np.uint8]) -> Pausable[Indices]:
        """The state that each of `states` reaches by its own byte of `data`."""
        present = np.flatnonzero(np.bincount(states))
        for state in present[self._table[present, 0] == _UNKNOWN].tolist():
            self._fill_row(state)
            yield
        following: Indices = self._table.reshape(-1)[states * 256 + data]
        return following

    def _fill_row(self, state: int) -> None:
        following = successors(self._positions[state])
        states = {position: self.state_of(position) for position in set(following.values())}
        self._table[state] = _DEAD
        self._table[state, list(following)] = [states[to] for to in following.values()]


def _within_budget(needed: NDArray[np.float64], budget: int) -> Mask:
    """The tokens that need at most `budget` more bytes or, if none does, those that need fewest."""
    possible = np.isfinite(needed)
    return Mask.of(possible & (needed <= max(budget, needed.min())))
