"""Keeping sampled tokens inside a grammar, and finishing it before the tokens run out."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.text.grammar.rules import (
    Position,
    advance,
    nesting,
    next_bytes,
    shortest,
    successors,
    within,
)
from rwkv_web.text.sampling import Sampler

Indices = NDArray[np.intp]

_MASK_BYTES = 8 * 2**20
_MAX_MASKS = 4096
_MAX_POSITIONS = 8192
MAX_NESTING = 200  # in Pyodide, freeing a much deeper position would overflow the stack
_LOST = 0  # the number of the empty position


@dataclass(frozen=True)
class Mask:
    """The allowed ids or the forbidden ones, whichever are fewer, so that applying it is cheap."""

    ids: Indices
    allows: bool

    @classmethod
    def of(cls, allowed: NDArray[np.bool_]) -> "Mask":
        count = np.count_nonzero(allowed)
        if not count:
            raise OptionError("The tokenizer has no token for a byte that the format needs.")
        allows = bool(2 * count <= len(allowed))
        return cls(np.flatnonzero(allowed if allows else ~allowed), allows)

    def draw(self, logits: Floats, sampler: Sampler) -> int:
        if self.allows:
            return int(self.ids[sampler.draw(logits[self.ids])])
        logits[self.ids] = -np.inf
        return sampler.draw(logits)


class Masks:
    """Which tokens each position of one grammar allows. Every request with it uses them."""

    def __init__(
        self, start: Position, token_bytes: Sequence[bytes], end_ids: Sequence[int]
    ) -> None:
        self.start = start
        self.end_ids = [token for token in end_ids if token < len(token_bytes)]
        self.token_bytes = token_bytes
        lengths = np.fromiter(map(len, token_bytes), np.intp, len(token_bytes))
        self._bytes = np.frombuffer(b"".join(token_bytes), np.uint8)
        self._ends = lengths.cumsum()
        self._tokens = np.flatnonzero(lengths)
        self._starts = (self._ends - lengths)[self._tokens]
        self._longest = int(lengths.max())
        self._automaton = _Automaton()
        self._cached: OrderedDict[Position, Mask] = OrderedDict()
        self._cached_bytes = 0

    def follow(self, max_tokens: int) -> "Constraint":
        return Constraint(self, max_tokens)

    def at(self, position: Position) -> Mask:
        position = within(position, self._longest)
        if (mask := self._cached.get(position)) is not None:
            self._cached.move_to_end(position)
            return mask
        mask = self._cached[position] = Mask.of(self._outcomes(position) != _LOST)
        self._cached_bytes += mask.ids.nbytes
        while self._cached_bytes > _MASK_BYTES or len(self._cached) > _MAX_MASKS:
            self._cached_bytes -= self._cached.popitem(last=False)[1].ids.nbytes
        return mask

    def finishing(self, position: Position, budget: int) -> Mask:
        """The tokens after which `budget` bytes can finish the text, or else the nearest to it."""
        outcomes = self._outcomes(within(position, math.inf))
        return _nearest(np.array(self._automaton.shortest)[outcomes], budget)

    def bytewise(self, position: Position, budget: int) -> Mask:
        """The same among tokens of one byte, with nothing blurred."""
        after = {bytes([byte]): shortest(to) for byte, to in successors(position).items()}
        needed = np.array([after.get(data, math.inf) for data in self.token_bytes])
        needed[self.end_ids] = math.inf if shortest(position) else 0
        return _nearest(needed, budget)

    def _outcomes(self, position: Position) -> Indices:
        """The number of the position after each token. All tokens advance together, by bytes."""
        if len(self._automaton.shortest) > _MAX_POSITIONS:
            self._automaton = _Automaton()
        outcomes = np.full(len(self.token_bytes), _LOST, np.intp)
        tokens, cursors = self._tokens, self._starts
        current = np.full(len(tokens), self._automaton.number(position), np.intp)
        while len(tokens):
            current = self._automaton.step(current, self._bytes[cursors])
            outcomes[tokens] = current
            cursors = cursors + 1
            going = np.flatnonzero((current != _LOST) & (cursors < self._ends[tokens]))
            tokens, cursors, current = tokens[going], cursors[going], current[going]
        may_end = shortest(position) == 0
        outcomes[self.end_ids] = self._automaton.number(position) if may_end else _LOST
        return outcomes


class Constraint:
    """One sequence's way through a grammar."""

    def __init__(self, masks: Masks, max_tokens: int) -> None:
        self.hurried = False  # whether the limit on tokens has changed the text
        self._masks = masks
        self._position = masks.start
        self._left = max_tokens

    @property
    def finished(self) -> bool:
        return shortest(self._position) == 0 and not next_bytes(self._position)

    def draw(self, logits: Floats, sampler: Sampler) -> int:
        self._left -= 1  # at worst, each byte takes a token
        masks, position, budget = self._masks, self._position, self._left
        token = masks.at(position).draw(logits, sampler)
        after = self._after(token)
        if after and (shortest(after) > budget or nesting(after) > MAX_NESTING):
            self.hurried = True
            budget = budget if shortest(after) > budget else 0
            token = masks.finishing(position, budget).draw(logits, sampler)
            after = self._after(token)
        if shortest(after) > max(budget, shortest(position) - 1, 0):  # the mask was too blurred
            token = masks.bytewise(position, budget).draw(logits, sampler)
            after = self._after(token)
        self._position = after
        return token

    def _after(self, token: int) -> Position:
        masks = self._masks
        return advance(self._position, b"" if token in masks.end_ids else masks.token_bytes[token])


class _Automaton:
    """Numbers positions as they are met, and tabulates where each byte leads from them."""

    def __init__(self) -> None:
        self.shortest: list[float] = []  # by number
        self._positions: list[Position] = []
        self._numbers: dict[Position, int] = {}
        self._table = np.full((64, 256), -1, np.intp)  # [number, byte]; -1 until it is needed
        self.number(frozenset())

    def number(self, position: Position) -> int:
        if position not in self._numbers:
            if len(self._positions) == len(self._table):
                self._table = np.concatenate([self._table, np.full_like(self._table, -1)])
            self._numbers[position] = len(self._positions)
            self._positions.append(position)
            self.shortest.append(shortest(position))
        return self._numbers[position]

    def step(self, numbers: Indices, data: NDArray[np.uint8]) -> Indices:
        present = np.flatnonzero(np.bincount(numbers))
        for number in present[self._table[present, 0] < 0].tolist():
            self._fill(number)
        following: Indices = self._table.reshape(-1)[numbers * 256 + data]
        return following

    def _fill(self, number: int) -> None:
        following = successors(self._positions[number])
        numbers = {position: self.number(position) for position in set(following.values())}
        self._table[number] = _LOST
        self._table[number, list(following)] = [numbers[to] for to in following.values()]


def _nearest(needed: NDArray[np.float64], budget: int) -> Mask:
    return Mask.of(needed <= max(budget, needed.min(initial=2.0**62)))
