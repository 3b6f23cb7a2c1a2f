"""Vocabulary files, told apart by their content."""

import json
import struct
import zlib
from collections.abc import Sequence

from rwkv_web.errors import FileError
from rwkv_web.safe_json import parse_json
from rwkv_web.text.tokenizers.base import LongestMatchTokenizer, Tokenizer, world_tokenizer
from rwkv_web.text.tokenizers.huggingface.components import UnsupportedTokenizerError
from rwkv_web.text.tokenizers.world_format import list_by_id, parse_world, search_index

MAX_FILE_BYTES = 64 * 2**20
MAX_TOKEN_BYTES = 4096  # finding each token of a text costs as much as the longest one

_KINDS = (
    "A vocabulary is the World text file, JSON from id to token, rwkv7.c's tokenizer file or a "
    "tokenizer.json."
)


def read_vocabulary(name: str, data: bytes) -> Tokenizer:
    try:
        # rwkv7.c's file opens with a count, then the score and length of the empty entry 0.
        if data[4:12] == bytes(8):
            return from_token_bytes(name, _parse_rwkv7c(data))
        return _read_text(name, data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        cause = "it is neither UTF-8 or UTF-16 text nor rwkv7.c's binary form"
    except json.JSONDecodeError as error:
        cause = f"its JSON is cut off or broken at line {error.lineno}"
    except UnsupportedTokenizerError as error:
        raise FileError(
            f"{name} cannot be used as a vocabulary: {error}. Tokenize with the tokenizers "
            "package, and run the model on those ids."
        ) from error
    except ValueError as error:
        cause = str(error)
    except (LookupError, TypeError, AttributeError):
        cause = "its JSON does not have the shape of one"
    raise FileError(f"{name} cannot be used as a vocabulary: {cause}. {_KINDS}")


def from_token_bytes(name: str, token_bytes: Sequence[bytes]) -> Tokenizer:
    """A longest-match tokenizer. Blank ids at the end only pad a model, and are dropped."""
    token_bytes = list(token_bytes)
    while token_bytes and not token_bytes[-1]:
        token_bytes.pop()
    if not token_bytes:
        raise FileError(f"The vocabulary of {name} has no tokens. Choose another tokenizer.")
    if (longest := max(map(len, token_bytes))) > MAX_TOKEN_BYTES:
        raise FileError(
            f"The vocabulary of {name} has a token of {longest:,} bytes, and the limit is "
            f"{MAX_TOKEN_BYTES:,}. Choose another tokenizer."
        )
    if len(token_bytes) == 65530 and token_bytes == world_tokenizer().token_bytes:
        return world_tokenizer()
    return LongestMatchTokenizer(name, token_bytes, *search_index(token_bytes))


def _read_text(name: str, text: str) -> Tokenizer:
    start = text.lstrip()[:64]
    if start.startswith("version https://git-lfs"):
        raise ValueError("it is a git-lfs pointer, not the file itself; run `git lfs pull`")
    if start.startswith("<"):
        raise ValueError("it is an HTML page; use the link to the raw file")
    if not start.startswith("{"):
        return from_token_bytes(name, parse_world(text))
    description = parse_json(text)
    if isinstance(description.get("model"), dict):
        from rwkv_web.text.tokenizers.huggingface.tokenizer import JsonTokenizer

        return JsonTokenizer(name, description, zlib.crc32(text.encode()))
    if not all(key.isdecimal() for key in description):
        raise ValueError("its JSON has neither a tokenizer's model nor token ids for keys")
    token_bytes = {
        int(key): value.encode() if isinstance(value, str) else bytes(list(value))
        for key, value in description.items()
    }
    return from_token_bytes(name, list_by_id(token_bytes))


def _parse_rwkv7c(data: bytes) -> list[bytes]:
    """u32 count, then for each id from 0: u32 score, u32 length, the bytes."""
    (count,) = struct.unpack_from("<I", data)
    token_bytes: list[bytes] = []
    end = 4
    while len(token_bytes) < count and end + 8 <= len(data):
        start = end + 8
        end = start + struct.unpack_from("<I", data, end + 4)[0]
        token_bytes.append(data[start:end])
    if len(token_bytes) < count or end != len(data):
        raise ValueError(
            f"its size does not fit the {count:,} tokens it declares; it may be cut off"
        )
    return token_bytes
