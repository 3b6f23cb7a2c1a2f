"""The prefix cache: states that earlier prompts passed through, so that they are read only once."""

from collections import OrderedDict
from dataclasses import dataclass
from hashlib import sha256

from rwkv_web.runtime import State

CAPACITY_BYTES = 96 << 20
MIN_STATES = 4  # a large model needs this many to edit a recent turn without reading the chat again
_BYTES_FOR_KEYS = 1 << 20
_CHECKPOINT_KEY = b"part"
_PINNED_STATES = (
    2  # a chat goes on from its last state or, if its last turn changes, the one before
)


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

    def discard(self, fingerprint: str, key: bytes) -> None:
        entry = self._entries.pop((fingerprint, key), None)
        if entry is not None:
            self.nbytes -= _size(key, entry)

    def clear(self) -> None:
        self._entries.clear()
        self.nbytes = 0


class PinnedStates:
    """The last states that one chat has used, held apart so that other requests evict none."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, bytes], Entry] = {}  # the oldest first

    @property
    def nbytes(self) -> int:
        return sum(_size(key, entry) for (_, key), entry in self._entries.items())

    def copy(self) -> "PinnedStates":
        copied = PinnedStates()
        copied._entries = dict(self._entries)
        return copied

    def keys_of(self, fingerprint: str) -> list[bytes]:
        return [key for owner, key in self._entries if owner == fingerprint]

    def get(self, fingerprint: str, key: bytes) -> Entry | None:
        return self._entries.get((fingerprint, key))

    def put(self, fingerprint: str, key: bytes, entry: Entry) -> None:
        self._entries.pop((fingerprint, key), None)
        self._entries[fingerprint, key] = entry
        if len(self._entries) > _PINNED_STATES:
            del self._entries[next(iter(self._entries))]


@dataclass(frozen=True)
class CacheScope:
    """The state that a request starts from, and the cached states that follow from it."""

    state: State
    fingerprint: str  # of the model and that state; if it is empty, nothing is cached
    cache: PrefixCache
    pinned: PinnedStates | None = None  # searched too, and given every state that is used

    @property
    def start(self) -> Entry:
        return Entry(self.state, 0)

    def cached_keys(self) -> list[bytes]:
        return self.cache.keys_of(self.fingerprint) + self.pinned_keys()

    def pinned_keys(self) -> list[bytes]:
        return [] if self.pinned is None else self.pinned.keys_of(self.fingerprint)

    def get(self, key: bytes) -> Entry | None:
        entry = self.cache.get(self.fingerprint, key)
        if entry is None and self.pinned is not None:
            entry = self.pinned.get(self.fingerprint, key)
        if entry is not None:
            self.pin(key, entry)
        return entry

    def put(self, key: bytes, entry: Entry) -> bool:
        """Store an entry. False if it was not cached."""
        if not self.fingerprint:
            return False
        self.pin(key, entry)
        return self.cache.put(self.fingerprint, key, entry)

    def checkpoint(self, key: bytes) -> Entry | None:
        """The furthest state that an unfinished reading reached on its way to the one at `key`."""
        return self.cache.get(self.fingerprint, checkpoint_key(key))

    def put_checkpoint(self, key: bytes, entry: Entry) -> None:
        if self.fingerprint:
            self.cache.put(self.fingerprint, checkpoint_key(key), entry)

    def discard_checkpoint(self, key: bytes) -> None:
        self.cache.discard(self.fingerprint, checkpoint_key(key))

    def pin(self, key: bytes, entry: Entry) -> None:
        """Store an entry among the pinned states alone, if the request has any."""
        if self.fingerprint and self.pinned is not None:
            self.pinned.put(self.fingerprint, key, entry)


def checkpoint_key(key: bytes) -> bytes:
    """The one key of all the states on the way to the one at `key`, so each replaces the last."""
    return _CHECKPOINT_KEY + sha256(key).digest()


def _size(key: bytes, entry: Entry) -> int:
    return len(key) + entry.state.nbytes
