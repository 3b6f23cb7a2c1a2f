"""Text to token ids and back: the interface, bytes, and the World family's longest match."""

import re
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from rwkv_web.errors import FileError, OptionError
from rwkv_web.text.tokenizers import special_tokens as markers

NO_TEXT = (b"", b"\0")  # at id 0, as in the World vocabulary and in bytes: the end of a text


def utf8(text: str) -> bytes:
    """Half a surrogate pair, which JavaScript strings allow, becomes U+FFFD as it does there."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


class Tokenizer(ABC):
    """`token_bytes[id]` is that token's bytes. It is empty for an id that stands for no text.

    `special` spells the tokens that mark a place in a text, and are not part of it.
    """

    def __init__(self, name: str, token_bytes: Sequence[bytes], special: Mapping[int, str]) -> None:
        self.name = name
        self.token_bytes = token_bytes
        self.end_ids = markers.end_ids(special)  # none, in a vocabulary of characters
        self.warnings: list[str] = []  # of a choice that was only a guess
        self._start_id = markers.start_id(special)

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @property
    def named_ids(self) -> dict[str, int | None]:
        """What starts and ends a text, as other programs' files name them."""
        end = self.end_ids[0] if self.end_ids else None
        start = end if self._start_id is None else self._start_id
        return {"bos_token_id": start, "eos_token_id": end}

    @property
    def parts_at_turns(self) -> bool:
        """Whether a text can be encoded in parts, cut between a line end and a capital letter."""
        return True

    def encode_part(self, text: str, first: bool, last: bool) -> list[int]:
        """The tokens that such a part has within the whole text."""
        return self.encode(text)

    def encode_prompt(self, prompt: str | list[int]) -> list[int]:
        """Never empty: a prompt without tokens stands for the start of a new text."""
        if tokens := self.encode(prompt) if isinstance(prompt, str) else prompt:
            return tokens
        if (start := self.named_ids["bos_token_id"]) is not None:
            return [start]
        if b"\n" in self.token_bytes:
            return [self.token_bytes.index(b"\n")]
        raise OptionError(
            f"The prompt is empty, and the {self.name} tokenizer has no token that starts a text. "
            "Give a prompt."
        )

    def decode(self, tokens: Sequence[int]) -> str:
        """Ids without bytes give no text, and broken UTF-8 gives U+FFFD."""
        known = range(len(self.token_bytes))
        data = b"".join(self.token_bytes[token] for token in tokens if token in known)
        return data.decode(errors="replace")

    @cached_property
    def fingerprint(self) -> str:
        """Differs between tokenizers that would turn one text into different ids."""
        return f"{type(self).__name__}-{zlib.crc32(b'|'.join(self.token_bytes)):08x}"

    @cached_property
    def blank_ids(self) -> list[int]:
        """The ids that must never be sampled: those without bytes, but for the ends of text."""
        blanks = [-1]
        for _ in range(self.token_bytes.count(b"")):
            blanks.append(self.token_bytes.index(b"", blanks[-1] + 1))
        return [token for token in blanks[1:] if token not in self.end_ids]

    def _no_token_for(self, data: bytes, offset: int) -> OptionError:
        character = data.decode()[len(data[:offset].decode(errors="ignore"))]
        return OptionError(
            f"The text holds {character!r}, for which the {self.name} tokenizer has no token "
            f"among its {len(self.token_bytes):,}. Remove that character, or choose another "
            "tokenizer."
        )


class ByteTokenizer(Tokenizer):
    """The id is the byte. A model with under 256 rows gets the bytes that it has rows for."""

    def __init__(self, size: int = 256) -> None:
        super().__init__("bytes", [bytes([byte]) for byte in range(size)], {0: ""})

    def encode(self, text: str) -> list[int]:
        data = utf8(text)
        if len(self.token_bytes) < 256 and max(data, default=0) >= len(self.token_bytes):
            raise self._no_token_for(data, data.index(max(data)))
        return list(data)


class LongestMatchTokenizer(Tokenizer):
    """Repeatedly takes the longest token that starts the remaining bytes.

    That token is the last one that sorts before those bytes, or one of its parents, so a
    bisection does the work of a trie and nothing has to be built at start-up.
    """

    def __init__(
        self, name: str, token_bytes: Sequence[bytes], order: Sequence[int], parents: Sequence[int]
    ) -> None:
        super().__init__(name, token_bytes, _special_among(token_bytes))
        self._order = order
        self._parents = parents
        self._sorted = list(map(token_bytes.__getitem__, order))
        self._longest = max(map(len, token_bytes))

    @cached_property
    def parts_at_turns(self) -> bool:
        return re.search(rb"\n[A-Z]", b" ".join(self.token_bytes)) is None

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
                raise self._no_token_for(data, start)
            tokens.append(order[position])
            start += len(ordered[position])
        return tokens


def _special_among(token_bytes: Sequence[bytes]) -> dict[int, str]:
    if token_bytes[0] in NO_TEXT:
        return {0: ""}
    spellings = enumerate(spelling.decode(errors="replace") for spelling in token_bytes)
    return {token: spelling for token, spelling in spellings if markers.is_marker(spelling)}


@cache
def world_tokenizer() -> Tokenizer:
    from rwkv_web.text.tokenizers.world_format import unpack_world

    try:
        packed = unpack_world((Path(__file__).parents[2] / "data" / "world.bin").read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(
            f"The World vocabulary that comes with rwkv-web cannot be read ({error}). "
            "Install rwkv-web again."
        ) from error
    return LongestMatchTokenizer("world", *packed)
