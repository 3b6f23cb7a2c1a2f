"""States that earlier prompts passed through, so that a later one need not read them again."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from rwkv_web.runtime import Runner, State

CAPACITY = 96 << 20
MIN_STATES = 4  # a large model needs these to edit a recent turn without reading the chat again
_KEY_ROOM = 1 << 20


@dataclass(frozen=True)
class Entry:
    state: State
    tokens: int  # how many were read to reach it


class PrefixCache:
    """Holds at most `capacity` bytes, dropping what has gone unused for longest."""

    def __init__(self, runner: Runner, capacity: int | None = None) -> None:
        usual = max(CAPACITY, MIN_STATES * runner.initial_state.nbytes + _KEY_ROOM)
        self.capacity = usual if capacity is None else capacity
        self._runner = runner
        self._fingerprint = runner.fingerprint
        self._stored: OrderedDict[bytes, Entry] = OrderedDict()
        self._bytes = 0

    @property
    def nbytes(self) -> int:
        return self._bytes if self._entries else 0

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._entries)

    def clear(self) -> None:
        self._stored.clear()
        self._bytes = 0

    def get(self, key: bytes) -> Entry | None:
        entry = self._entries.get(key)
        if entry is not None:
            self._stored.move_to_end(key)
        return entry

    def put(self, key: bytes, entry: Entry, fingerprint: str) -> bool:
        """Keep a state that the model with this fingerprint made, if it is current and fits."""
        entries = self._entries
        if fingerprint != self._fingerprint or _cost(key, entry) > self.capacity:
            return False
        if key in entries:
            self._bytes -= _cost(key, entries.pop(key))
        entries[key] = entry
        self._bytes += _cost(key, entry)
        while self._bytes > self.capacity:
            self._bytes -= _cost(*entries.popitem(last=False))
        return True

    @property
    def _entries(self) -> OrderedDict[bytes, Entry]:
        if self._fingerprint != self._runner.fingerprint:
            self._fingerprint = self._runner.fingerprint
            self.clear()
        return self._stored


def _cost(key: bytes, entry: Entry) -> int:
    return len(key) + entry.state.nbytes
