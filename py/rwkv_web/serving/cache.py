"""The prefix cache: states that earlier prompts passed through, so that they are read only once."""

from collections import OrderedDict
from dataclasses import dataclass

from rwkv_web.runtime import State

CAPACITY_BYTES = 96 << 20
MIN_STATES = 4  # a large model needs this many to edit a recent turn without reading the chat again
_BYTES_FOR_KEYS = 1 << 20


@dataclass(frozen=True)
class Entry:
    """A state, and the number of tokens that were read to reach it."""

    state: State
    tokens: int


class PrefixCache:
    """A least-recently-used cache of at most `capacity` bytes.

    An entry is found by a fingerprint, of the model and its starting state, and by a key, which
    stands for the text that was read from there.
    """

    def __init__(self, state_bytes: int, capacity: int | None = None) -> None:
        if capacity is None:
            capacity = max(CAPACITY_BYTES, MIN_STATES * state_bytes + _BYTES_FOR_KEYS)
        self.capacity = capacity
        self.nbytes = 0
        self._entries: OrderedDict[tuple[str, bytes], Entry] = OrderedDict()

    def keys_of(self, fingerprint: str) -> list[bytes]:
        return [key for owner, key in self._entries if owner == fingerprint]

    def get(self, fingerprint: str, key: bytes) -> Entry | None:
        entry = self._entries.get((fingerprint, key))
        if entry is not None:
            self._entries.move_to_end((fingerprint, key))
        return entry

    def put(self, fingerprint: str, key: bytes, entry: Entry) -> bool:
        """Store an entry, evicting others to make room. False if it alone is too large."""
        size = _size(key, entry)
        if size > self.capacity:
            return False
        if self.get(fingerprint, key) is None:
            self.nbytes += size
        self._entries[fingerprint, key] = entry
        while self.nbytes > self.capacity:
            (_, oldest_key), oldest = self._entries.popitem(last=False)
            self.nbytes -= _size(oldest_key, oldest)
        return True

    def clear(self) -> None:
        self._entries.clear()
        self.nbytes = 0


@dataclass(frozen=True)
class CacheScope:
    """The state that a request starts from, and the cached states that follow from it."""

    state: State
    fingerprint: str  # of the model and that state; if it is empty, nothing is cached
    cache: PrefixCache

    @property
    def start(self) -> Entry:
        return Entry(self.state, 0)

    def cached_keys(self) -> list[bytes]:
        return self.cache.keys_of(self.fingerprint)

    def get(self, key: bytes) -> Entry | None:
        return self.cache.get(self.fingerprint, key)

    def put(self, key: bytes, entry: Entry) -> bool:
        """Store an entry. False if it was not cached."""
        if not self.fingerprint:
            return False
        return self.cache.put(self.fingerprint, key, entry)


def _size(key: bytes, entry: Entry) -> int:
    return len(key) + entry.state.nbytes
