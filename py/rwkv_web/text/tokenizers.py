"""Text to token ids and back: the interface, bytes, and the World family's longest match."""

import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from rwkv_web.errors import FileError, OptionError

END_OF_TEXT = 0


def utf8(text: str) -> bytes:
    """Half a surrogate pair, which JavaScript strings allow, becomes U+FFFD as it does there."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


class Tokenizer(ABC):
    """`pieces[id]` is that token's bytes. It is empty for an id that stands for no text."""

    def __init__(self, name: str, pieces: Sequence[bytes]) -> None:
        self.name = name
        self.pieces = pieces

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Iterable[int]) -> str:
        """Ids without bytes give no text, and broken UTF-8 gives U+FFFD."""
        known = range(len(self.pieces))
        data = b"".join(self.pieces[token] for token in tokens if token in known)
        return data.decode(errors="replace")

    @cached_property
    def fingerprint(self) -> str:
        """Differs between tokenizers that would turn one text into different ids."""
        return f"{type(self).__name__}-{zlib.crc32(b'|'.join(self.pieces)):08x}"

    @cached_property
    def blank_ids(self) -> list[int]:
        """The ids that must never be sampled: those without bytes, but for the end of text."""
        blanks = [END_OF_TEXT]
        for _ in range(self.pieces.count(b"") - (not self.pieces[END_OF_TEXT])):
            blanks.append(self.pieces.index(b"", blanks[-1] + 1))
        return blanks[1:]

    def _no_token_for(self, byte: int) -> OptionError:
        return OptionError(
            f"The text holds byte 0x{byte:02X}, for which the {self.name} tokenizer has no token "
            f"among its {len(self.pieces):,}. Remove that character, or choose another tokenizer."
        )


class ByteTokenizer(Tokenizer):
    """The id is the byte. A model with under 256 rows gets the bytes that it has rows for."""

    def __init__(self, size: int = 256) -> None:
        super().__init__("bytes", [bytes([byte]) for byte in range(size)])

    def encode(self, text: str) -> list[int]:
        data = utf8(text)
        if len(self.pieces) < 256 and max(data, default=0) >= len(self.pieces):
            raise self._no_token_for(max(data))
        return list(data)


class LongestMatchTokenizer(Tokenizer):
    """Repeatedly takes the longest token that starts the remaining bytes.

    That token is the last one that sorts before those bytes, or one of its parents, so a
    bisection does the work of a trie and nothing has to be built at start-up.
    """

    def __init__(
        self, name: str, pieces: Sequence[bytes], order: Sequence[int], parents: Sequence[int]
    ) -> None:
        super().__init__(name, pieces)
        self._order = order
        self._parents = parents
        self._sorted = list(map(pieces.__getitem__, order))
        self._longest = max(map(len, pieces))

    def encode(self, text: str) -> list[int]:
        data = utf8(text)
        ordered, order, parents, longest = self._sorted, self._order, self._parents, self._longest
        tokens = []
        start = 0
        while start < len(data):
            window = data[start : start + longest]
            position = bisect_right(ordered, window) - 1
            while position >= 0 and not window.startswith(ordered[position]):
                position = parents[position] - 1
            if position < 0:
                raise self._no_token_for(data[start])
            tokens.append(order[position])
            start += len(ordered[position])
        return tokens


@cache
def world_tokenizer() -> Tokenizer:
    from rwkv_web.text.packing import unpack_world

    try:
        packed = unpack_world((Path(__file__).parents[1] / "data" / "world.bin").read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(
            f"The World vocabulary that comes with rwkv-web cannot be read ({error}). "
            "Install rwkv-web again."
        ) from error
    return LongestMatchTokenizer("world", *packed)
