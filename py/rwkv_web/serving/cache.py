"""States that earlier prompts passed through, so that a later one need not read them again."""

from collections import OrderedDict
from dataclasses import dataclass

from rwkv_web.runtime import State

CAPACITY = 96 << 20
MIN_STATES = 4  # a large model needs these to edit a recent turn without reading the chat again
_KEY_ROOM = 1 << 20


@dataclass(frozen=True)
class Entry:
    state: State
    tokens: int  # how many were read to reach it


class PrefixCache:
    """Holds at most `capacity` bytes, dropping what has gone unused for longest."""

    def __init__(self, state_bytes: int, capacity: int | None = None) -> None:
        usual = max(CAPACITY, MIN_STATES * state_bytes + _KEY_ROOM)
        self.capacity = usual if capacity is None else capacity
        self.entries: OrderedDict[tuple[str, bytes], Entry] = OrderedDict()
        self.nbytes = 0

    def clear(self) -> None:
        self.entries.clear()
        self.nbytes = 0


@dataclass(frozen=True)
class Origin:
    """The state that a request starts from, and the part of the cache that follows from it."""

    state: State
    fingerprint: str  # of the model and that state; with none, nothing is cached
    cache: PrefixCache

    def cached(self) -> list[bytes]:
        return [key for fingerprint, key in self.cache.entries if fingerprint == self.fingerprint]

    def get(self, key: bytes) -> Entry | None:
        if entry := self.cache.entries.get((self.fingerprint, key)):
            self.cache.entries.move_to_end((self.fingerprint, key))
        return entry

    def put(self, key: bytes, entry: Entry) -> bool:
        cache, size = self.cache, len(key) + entry.state.nbytes
        if not self.fingerprint or size > cache.capacity:
            return False
        cache.nbytes += 0 if self.get(key) else size
        cache.entries[self.fingerprint, key] = entry
        while cache.nbytes > cache.capacity:
            (_, key), entry = cache.entries.popitem(last=False)
            cache.nbytes -= len(key) + entry.state.nbytes
        return True
