"""Byte-pair encoding: the tokens of one word, by the merges of a `tokenizer.json`."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush

from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.text.tokenizers.huggingface.components import Component, refuse_others

_CACHED_WORDS = 8192
_LONGEST_CACHED = 256  # characters
_NO_TOKEN = -1  # after the word's end, and in each place that a merge has emptied

Merge = tuple[int, int]  # its rank, which is lower for an earlier merge, and the id that it makes


class BytePairEncoder:
    """A BPE model. Call it with a word to get that word's ids."""

    def __init__(self, model: Component) -> None:
        refuse_others(model, "vocab", "merges", "unk_token", "fuse_unk", "ignore_merges")
        ids = dict[str, int](model["vocab"])
        self._ids = ids
        self._merges: dict[tuple[int, int], Merge] = {}  # by the pair of ids that it joins
        for rank, merge in enumerate(model["merges"]):
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            self._merges[ids[left], ids[right]] = (rank, ids[left + right])
        self._unknown: str | None = model.get("unk_token")
        self._fuses_unknown = bool(model.get("fuse_unk"))
        self._takes_whole_words = bool(model.get("ignore_merges"))
        self._cached_merge = lru_cache(maxsize=_CACHED_WORDS)(self._merge)

    def __call__(self, word: str) -> list[int]:
        """Raises KeyError if the word needs the unknown token and the vocabulary lacks that."""
        if self._takes_whole_words and word in self._ids:
            return [self._ids[word]]
        return self._cached_merge(word) if len(word) <= _LONGEST_CACHED else self._merge(word)

    def pausably(self, word: str) -> Pausable[list[int]]:
        """The same, for a word that may be as long as a whole text."""
        if self._takes_whole_words and word in self._ids:
            return [self._ids[word]]
        return (yield from self._merge_pausably(word))

    def _letters(self, word: str) -> Iterator[int]:
        """The id of each letter. With no unknown token, one without an id is left out."""
        after_unknown = False
        for letter in word:
            if letter in self._ids:
                yield self._ids[letter]
            elif self._unknown is not None and not (after_unknown and self._fuses_unknown):
                yield self._ids[self._unknown]
            after_unknown = letter not in self._ids

    def _merge(self, word: str) -> list[int]:
        return run_to_end(self._merge_pausably(word))

    def _merge_pausably(self, word: str) -> Pausable[list[int]]:
        """Join the best-ranked pair until none is left. A heap keeps a long word near linear."""
        tokens = [*self._letters(word), _NO_TOKEN]
        # A doubly linked list of the places that still hold a token.
        before = list(range(-1, len(tokens)))
        after = list(range(1, len(tokens) + 1))
        heap: list[tuple[Merge, int]] = []

        def merge_at(place: int) -> Merge | None:
            return self._merges.get((tokens[place], tokens[after[place]]))

        def enqueue(place: int) -> None:
            merge = merge_at(place) if place >= 0 else None
            if merge:
                heappush(heap, (merge, place))

        for place in range(len(tokens) - 1):
            enqueue(place)
            yield
        while heap:
            yield
            merge, place = heappop(heap)
            if merge_at(place) != merge:  # an earlier merge took one of its tokens
                continue
            _rank, tokens[place] = merge
            tokens[after[place]] = _NO_TOKEN
            after[place] = after[after[place]]
            before[after[place]] = place
            enqueue(before[place])
            enqueue(place)
        return [token for token in tokens if token != _NO_TOKEN]
