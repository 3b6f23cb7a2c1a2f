"""Byte-pair encoding: the tokens of one word, by the merges of a `tokenizer.json`."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush

from rwkv_web.text.tokenizers.huggingface.components import Component, refuse_others

_LONGEST_KEPT = 256  # of the words whose tokens are remembered


class BytePairs:
    def __init__(self, model: Component) -> None:
        refuse_others(model, "vocab", "merges", "unk_token", "fuse_unk", "ignore_merges")
        ids = self._ids = dict[str, int](model["vocab"])
        self._merges: dict[tuple[int, int], tuple[int, int]] = {}  # pair -> (rank, merged id)
        for rank, merge in enumerate(model["merges"]):
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            self._merges[ids[left], ids[right]] = rank, ids[left + right]
        self._unknown: str | None = model.get("unk_token")
        self._fuses_unknown = model.get("fuse_unk")
        self._takes_whole_words = model.get("ignore_merges")
        self._remembered = lru_cache(maxsize=8192)(self._merge)

    def __call__(self, word: str) -> list[int]:
        """A KeyError if the word needs the unknown token, and the vocabulary lacks that too."""
        if self._takes_whole_words and word in self._ids:
            return [self._ids[word]]
        return self._remembered(word) if len(word) <= _LONGEST_KEPT else self._merge(word)

    def _letters(self, word: str) -> Iterator[int]:
        """With no unknown token, a letter that has no id is left out, as it was in training."""
        fusing = False
        for letter in word:
            if letter in self._ids:
                yield self._ids[letter]
            elif self._unknown is not None and not fusing:
                yield self._ids[self._unknown]
            fusing = bool(self._fuses_unknown) and letter not in self._ids

    def _merge(self, word: str) -> list[int]:
        """Join the best-ranked pair until none is left. A heap keeps a long word near linear."""
        # -1 ends the word, and marks the places that a merge has emptied.
        tokens = [*self._letters(word), -1]
        before, after = list(range(-1, len(tokens))), list(range(1, len(tokens) + 1))
        heap: list[tuple[tuple[int, int], int]] = []

        def merge_at(place: int) -> tuple[int, int] | None:
            return self._merges.get((tokens[place], tokens[after[place]]))

        def offer(place: int) -> None:
            if place >= 0 and (merge := merge_at(place)):
                heappush(heap, (merge, place))

        for place in range(len(tokens) - 1):
            offer(place)
        while heap:
            merge, place = heappop(heap)
            if merge_at(place) == merge:
                tokens[place], tokens[after[place]] = merge[1], -1
                after[place] = after[after[place]]
                before[after[place]] = place
                offer(before[place])
                offer(place)
        return [token for token in tokens if token >= 0]
