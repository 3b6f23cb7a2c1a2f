"""Vocabulary files, told apart by their content."""

import json
import struct
from collections.abc import Sequence

from rwkv_web.errors import FileError
from rwkv_web.text.packing import list_by_id, parse_world, search_index
from rwkv_web.text.tokenizers import LongestMatchTokenizer, Tokenizer, world_tokenizer

MAX_FILE_BYTES = 64 * 2**20

_KINDS = (
    "A vocabulary is the World text file, web-rwkv's JSON, rwkv7.c's tokenizer file or a Pile "
    "model's tokenizer.json."
)


def read_vocabulary(name: str, data: bytes) -> Tokenizer:
    try:
        # rwkv7.c's file opens with a count, then the score and length of the empty entry 0.
        if data[4:12] == bytes(8):
            return from_pieces(name, _parse_rwkv7c(data))
        return _read_text(name, data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        cause = "it is neither UTF-8 text nor rwkv7.c's binary form"
    except json.JSONDecodeError as error:
        cause = f"its JSON is cut off or broken at line {error.lineno}"
    except ValueError as error:
        cause = str(error)
    except (LookupError, TypeError, AttributeError, RecursionError):
        cause = "its JSON does not have the shape of one"
    raise FileError(f"{name} cannot be used as a vocabulary: {cause}. {_KINDS}")


def from_pieces(name: str, pieces: Sequence[bytes]) -> Tokenizer:
    """A longest-match tokenizer. Blank ids at the end only pad a model, and are dropped."""
    pieces = list(pieces)
    while pieces and not pieces[-1]:
        pieces.pop()
    if not pieces:
        raise FileError(f"The vocabulary of {name} has no tokens. Choose another tokenizer.")
    if len(pieces) == 65530 and pieces == world_tokenizer().pieces:
        return world_tokenizer()
    return LongestMatchTokenizer(name, pieces, *search_index(pieces))


def _read_text(name: str, text: str) -> Tokenizer:
    start = text.lstrip()[:64]
    if start.startswith("version https://git-lfs"):
        raise ValueError("it is a git-lfs pointer, not the file itself; run `git lfs pull`")
    if start.startswith("<"):
        raise ValueError("it is an HTML page; use the link to the raw file")
    if not start.startswith("{"):
        return from_pieces(name, parse_world(text))
    description = json.loads(text)
    if isinstance(description.get("model"), dict):
        from rwkv_web.text.bpe import BpeTokenizer

        return BpeTokenizer(name, description)
    if not all(key.isdecimal() for key in description):
        raise ValueError("its JSON has neither a tokenizer's `model` nor token ids for keys")
    pieces = {
        int(key): value.encode() if isinstance(value, str) else bytes(list(value))
        for key, value in description.items()
    }
    return from_pieces(name, list_by_id(pieces))


def _parse_rwkv7c(data: bytes) -> list[bytes]:
    """u32 count, then for each id from 0: u32 score, u32 length, the bytes."""
    (count,) = struct.unpack_from("<I", data)
    pieces: list[bytes] = []
    end = 4
    while len(pieces) < count and end + 8 <= len(data):
        start = end + 8
        end = start + struct.unpack_from("<I", data, end + 4)[0]
        pieces.append(data[start:end])
    if len(pieces) < count or end != len(data):
        raise ValueError(
            f"its size does not fit the {count:,} tokens it declares; it may be cut off"
        )
    return pieces
