"""Readers of vocabulary files, whose kinds are told apart by their content."""

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any

from rwkv_web.decoding import decode_text
from rwkv_web.errors import FileError
from rwkv_web.safe_json import parse_json
from rwkv_web.text.tokenizers.base import Tokenizer
from rwkv_web.text.tokenizers.huggingface.components import UnsupportedTokenizerError
from rwkv_web.text.tokenizers.huggingface.world import is_released_world, is_world
from rwkv_web.text.tokenizers.longest_match import LongestMatchTokenizer
from rwkv_web.text.tokenizers.world import WORLD_IDS, world_tokenizer
from rwkv_web.text.tokenizers.world_format import list_by_id, parse_world, search_index

MAX_TOKEN_BYTES = 4096  # finding each token of a text costs as much as the longest one

_KINDS = (
    "A vocabulary is the World text file, JSON from id to token, rwkv7.c's tokenizer file or a "
    "tokenizer.json."
)


def read_vocabulary(name: str, data: bytes) -> Tokenizer:
    """The tokenizer that the file called `name` describes."""
    try:
        tokenizer = _read_any_kind(name, data)
    except json.JSONDecodeError as error:
        raise _unusable(name, f"its JSON is cut off or broken at line {error.lineno}") from None
    except UnsupportedTokenizerError as error:
        raise FileError(
            f"{name} cannot be used as a vocabulary: {error}. Tokenize with the tokenizers "
            "package, and run the model on those ids."
        ) from error
    except ValueError as error:
        raise _unusable(name, str(error)) from None
    except (LookupError, TypeError, AttributeError):
        raise _unusable(name, "its JSON does not have the shape of one") from None
    # World is loaded only now, into the memory that the parsed file has given back.
    return tokenizer or world_tokenizer()


def from_token_bytes(name: str, token_bytes: Sequence[bytes]) -> Tokenizer:
    """A longest-match tokenizer. Blank ids at the end only pad a model, and are dropped."""
    token_bytes = list(token_bytes)
    while token_bytes and not token_bytes[-1]:
        token_bytes.pop()
    if not token_bytes:
        raise FileError(f"The vocabulary of {name} has no tokens. Choose another tokenizer.")
    _check_token_size(name, token_bytes)
    if len(token_bytes) == WORLD_IDS and token_bytes == world_tokenizer().token_bytes:
        return world_tokenizer()
    return LongestMatchTokenizer(name, token_bytes, *search_index(token_bytes))


def _unusable(name: str, cause: str) -> FileError:
    return FileError(f"{name} cannot be used as a vocabulary: {cause}. {_KINDS}")


def _check_token_size(name: str, token_bytes: Sequence[bytes]) -> None:
    longest = max(map(len, token_bytes))
    if longest > MAX_TOKEN_BYTES:
        raise FileError(
            f"The vocabulary of {name} has a token of {longest:,} bytes, and the limit is "
            f"{MAX_TOKEN_BYTES:,}. Choose another tokenizer.",
            reason="too-long",
            size=longest,
            limit=MAX_TOKEN_BYTES,
            unit="bytes",
        )


def _read_any_kind(name: str, data: bytes) -> Tokenizer | None:
    """The file's tokenizer, or None for a `tokenizer.json` that holds the World vocabulary."""
    # rwkv7.c's file opens with a count, then the score and length of the empty entry 0.
    if data[4:12] == bytes(8):
        return from_token_bytes(name, _parse_rwkv7c(data))
    if is_released_world(data):
        return None
    text = decode_text(data, name)
    if not text.lstrip().startswith("{"):
        return from_token_bytes(name, parse_world(text))
    description = parse_json(text)
    if not isinstance(description.get("model"), dict):
        return from_token_bytes(name, _parse_id_map(description))
    if is_world(description):
        return None

    # Imported here, since most models never need it.
    from rwkv_web.text.tokenizers.huggingface.tokenizer import JsonTokenizer

    tokenizer = JsonTokenizer(name, description, zlib.crc32(text.encode()))
    if tokenizer.matches_longest:
        _check_token_size(name, tokenizer.token_bytes)
    return tokenizer


def _parse_id_map(description: dict[str, Any]) -> list[bytes]:
    """The bytes of each id, from JSON whose keys are ids and whose values are text or bytes."""
    if not all(key.isdecimal() for key in description):
        raise ValueError("its JSON has neither a tokenizer's model nor token ids for keys")
    token_bytes = {
        int(key): value.encode() if isinstance(value, str) else bytes(list(value))
        for key, value in description.items()
    }
    return list_by_id(token_bytes)


def _parse_rwkv7c(data: bytes) -> list[bytes]:
    """The bytes of each id, from a u32 count and then, for each id: u32 score, u32 size, bytes."""
    (count,) = struct.unpack_from("<I", data)
    token_bytes: list[bytes] = []
    end = 4
    while len(token_bytes) < count and end + 8 <= len(data):
        _score, size = struct.unpack_from("<II", data, end)
        start = end + 8
        end = start + size
        token_bytes.append(data[start:end])
    if len(token_bytes) < count or end != len(data):
        raise ValueError(
            f"its size does not fit the {count:,} tokens it declares; it may be cut off"
        )
    return token_bytes
