"""The interface of every tokenizer, and the simplest one, whose tokens are bytes."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import OptionError
from rwkv_web.text.tokenizers import special_tokens

# What id 0 holds where it ends a text: nothing in the World vocabulary, and NUL among bytes.
NO_TEXT = (b"", b"\0")


def utf8(text: str) -> bytes:
    """The text's UTF-8 bytes. Half a surrogate pair becomes U+FFFD, as it does in JavaScript."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


class Tokenizer(ABC):
    """A mapping between text and token ids.

    `token_bytes[id]` is that token's bytes. It is empty for an id that stands for no text.
    `special` gives the spelling of each special token, such as the one that ends a text.
    """

    def __init__(self, name: str, token_bytes: Sequence[bytes], special: Mapping[int, str]) -> None:
        self.name = name
        self.token_bytes = token_bytes
        self.end_ids = special_tokens.end_ids(special)  # a vocabulary of characters has none
        self.warnings: list[str] = []
        self._start_id = special_tokens.start_id(special)

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of these ids. Ids without bytes give no text, and broken UTF-8 gives U+FFFD."""
        known = range(len(self.token_bytes))
        data = b"".join(self.token_bytes[token] for token in tokens if token in known)
        return data.decode(errors="replace")

    @property
    def named_ids(self) -> dict[str, int | None]:
        """The ids that start and end a text, under the names that other programs' files use."""
        end = self.end_ids[0] if self.end_ids else None
        start = end if self._start_id is None else self._start_id
        return {"bos_token_id": start, "eos_token_id": end}

    @property
    def splits_at_turns(self) -> bool:
        """Whether no token can span a line end and a capital letter, where a chat's turn starts.

        If so, a chat can be encoded a turn at a time, with `encode_part`.
        """
        return True

    def encode_part(self, text: str, first: bool, last: bool) -> list[int]:
        """The tokens that a part has within a longer text, of which it may be the first or last."""
        return self.encode(text)

    def encode_pausably(
        self, text: str, first: bool = True, last: bool = True
    ) -> Pausable[list[int]]:
        """As `encode_part`. A tokenizer that is slow on a long text pauses within it."""
        yield
        return self.encode_part(text, first, last)

    def encode_prompt(self, prompt: str | list[int]) -> list[int]:
        """A prompt's ids, of which there is always one: an empty prompt starts a new text."""
        tokens = self.encode(prompt) if isinstance(prompt, str) else prompt
        if tokens:
            return tokens
        start = self.named_ids["bos_token_id"]
        if start is not None:
            return [start]
        if b"\n" in self.token_bytes:
            return [self.token_bytes.index(b"\n")]
        raise OptionError(
            f"The prompt is empty, and the {self.name} tokenizer has no token that starts a text. "
            "Give a prompt."
        )

    @cached_property
    def fingerprint(self) -> str:
        """A name that differs between tokenizers that would give one text different ids.

        Stored chat states are keyed by it, so it must not change, and nor must the class names.
        """
        return f"{type(self).__name__}-{zlib.crc32(b'|'.join(self.token_bytes)):08x}"

    @cached_property
    def blank_ids(self) -> list[int]:
        """The ids that must never be sampled: those without bytes, but for the ends of text."""
        blanks = []
        token = -1
        for _ in range(self.token_bytes.count(b"")):  # far quicker than a loop over every id
            token = self.token_bytes.index(b"", token + 1)
            if token not in self.end_ids:
                blanks.append(token)
        return blanks

    def _no_token_for(self, data: bytes, offset: int) -> OptionError:
        """The error for the character that holds the byte `data[offset]`."""
        characters_before = len(data[:offset].decode(errors="ignore"))
        character = data.decode()[characters_before]
        return OptionError(
            f"The text holds {character!r}, for which the {self.name} tokenizer has no token "
            f"among its {len(self.token_bytes):,}. Remove that character, or choose another "
            "tokenizer."
        )


class ByteTokenizer(Tokenizer):
    """A tokenizer whose ids are bytes. A model with under 256 rows gets only the first `size`."""

    def __init__(self, size: int = 256) -> None:
        super().__init__("bytes", [bytes([byte]) for byte in range(size)], special={0: ""})

    def encode(self, text: str) -> list[int]:
        data = utf8(text)
        if len(self.token_bytes) < 256 and max(data, default=0) >= len(self.token_bytes):
            raise self._no_token_for(data, data.index(max(data)))
        return list(data)
