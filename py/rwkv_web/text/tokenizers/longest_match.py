"""Greedy longest-match tokenization over bytes, which the World vocabulary uses."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from rwkv_web.cooperative import Pausable, run_to_end
from rwkv_web.text.tokenizers import special_tokens
from rwkv_web.text.tokenizers.base import NO_TEXT, Tokenizer, utf8

_BYTES_PER_PAUSE = 4096


class LongestMatchTokenizer(Tokenizer):
    """A tokenizer that repeatedly takes the longest token that starts the remaining bytes.

    That token is the last one that sorts before those bytes, or one of its prefixes. So a
    bisection does the work of a trie, and nothing has to be built at start-up. `order` and
    `parents` come from `world_format.search_index`.
    """

    def __init__(
        self, name: str, token_bytes: Sequence[bytes], order: Sequence[int], parents: Sequence[int]
    ) -> None:
        super().__init__(name, token_bytes, _special_among(token_bytes))
        self._order = order
        self._parents = parents
        self._sorted = [token_bytes[token] for token in order]
        self._longest = max(map(len, token_bytes))

    @cached_property
    def splits_at_turns(self) -> bool:
        return re.search(rb"\n[A-Z]", b" ".join(self.token_bytes)) is None

    def encode(self, text: str) -> list[int]:
        return run_to_end(self.encode_pausably(text))

    def encode_pausably(
        self, text: str, first: bool = True, last: bool = True
    ) -> Pausable[list[int]]:
        data = utf8(text)
        tokens: list[int] = []
        start = 0
        while start < len(data):
            start = self._match(data, start, min(start + _BYTES_PER_PAUSE, len(data)), tokens)
            yield
        return tokens

    def _match(self, data: bytes, start: int, stop: int, tokens: list[int]) -> int:
        """Append the tokens that begin from `start` up to `stop`. Returns where the last ends."""
        sorted_tokens = self._sorted
        while start < stop:
            window = data[start : start + self._longest]
            position = bisect_right(sorted_tokens, window) - 1
            while position >= 0 and not window.startswith(sorted_tokens[position]):
                position = self._parents[position] - 1
            if position < 0:
                raise self._no_token_for(data, start)
            tokens.append(self._order[position])
            start += len(sorted_tokens[position])
        return start


def _special_among(token_bytes: Sequence[bytes]) -> dict[int, str]:
    """The special tokens of a plain list: a blank id 0, or else those spelt like `<eos>`."""
    if token_bytes[0] in NO_TEXT:
        return {0: ""}
    spellings = enumerate(spelling.decode(errors="replace") for spelling in token_bytes)
    return {token: text for token, text in spellings if special_tokens.looks_special(text)}
