"""The World vocabulary's text form, and the packed form that loads with no parsing.

The build loads this file by its path, so it imports the standard library only.

Packed, little-endian, for n ids of which m have bytes:

    "RWKVVOC", u8 version, u32 n, u32 m
    u8  length [n]     by id
    u16 order  [m]     ids, sorted by their bytes
    u16 parent [m]     see `search_index`
    the bytes of every id, joined
"""

import ast
import io
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

MAX_ID = 2**20

_MAGIC = b"RWKVVOC\x01"
_HEADER = struct.Struct("<8sII")
# The parser gets one string and no expression, which could nest deeper than a browser's stack.
_STRING = re.compile(r"""b?('([^'\\]|\\.)*'|"([^"\\]|\\.)*")""")
_MAX_LITERAL = 4096  # characters


class PackedVocabulary(NamedTuple):
    """The sections of the packed form."""

    lengths: bytes
    order: Sequence[int]
    parents: Sequence[int]
    joined: bytes

    def token_bytes(self) -> list[bytes]:
        """The bytes of each id. `map` keeps the loop out of Python, which is slow in Pyodide."""
        return list(map(io.BytesIO(self.joined).read, self.lengths))


def pack_world(text: bytes) -> bytes:
    """Pack the contents of `rwkv_vocab_v20230424.txt`."""
    token_bytes = parse_world(text.decode("utf-8-sig"))
    order, parents = search_index(token_bytes)
    return b"".join(
        [
            _HEADER.pack(_MAGIC, len(token_bytes), len(order)),
            bytes(map(len, token_bytes)),
            struct.pack(f"<{2 * len(order)}H", *order, *parents),
            *token_bytes,
        ]
    )


def read_packed(data: bytes) -> PackedVocabulary:
    """The sections of a packed vocabulary."""
    stream = io.BytesIO(data)
    magic, count, indexed = _HEADER.unpack(stream.read(_HEADER.size))
    if magic != _MAGIC:
        raise ValueError("not a packed vocabulary of this version")
    lengths = stream.read(count)
    order = memoryview(stream.read(2 * indexed)).cast("H")
    parents = memoryview(stream.read(2 * indexed)).cast("H")
    return PackedVocabulary(lengths, order, parents, joined=stream.read())


def search_index(token_bytes: Sequence[bytes]) -> tuple[list[int], list[int]]:
    """The index for a longest-match search: the ids in the order of their bytes, and their parents.

    A token's parent is the longest other token that is a prefix of it. It is given as its position
    in that order plus one, so that 0 can mean none. Of equal tokens, the lowest id is indexed.
    """
    id_of: dict[bytes, int] = {}
    for token, spelling in enumerate(token_bytes):
        if spelling:
            id_of.setdefault(spelling, token)
    ordered = sorted(id_of)
    parents: list[int] = []
    for position, spelling in enumerate(ordered):
        parent = position  # the token just before this one, and then that token's own parents
        while parent and not spelling.startswith(ordered[parent - 1]):
            parent = parents[parent - 1]
        parents.append(parent)
    return [id_of[spelling] for spelling in ordered], parents


def parse_world(text: str) -> list[bytes]:
    """The bytes of each id, from lines of `id literal length`. Unlisted ids get none."""
    token_bytes: dict[int, bytes] = {}
    # Not str.splitlines: literals hold characters that it takes for line ends.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.isspace():
            continue
        try:
            token, spelling = _parse_line(line)
        except (ValueError, SyntaxError):
            raise ValueError(
                f"line {number} is not an id, a quoted token and that token's length in bytes"
            ) from None
        if token in token_bytes:
            raise ValueError(f"line {number} repeats id {token}")
        token_bytes[token] = spelling
    return list_by_id(token_bytes)


def list_by_id(token_bytes: dict[int, bytes]) -> list[bytes]:
    """The mapping as a list, with no bytes at the ids that it lacks."""
    if not token_bytes:
        raise ValueError("it lists no tokens")
    if min(token_bytes) < 0 or max(token_bytes) > MAX_ID:
        raise ValueError(f"its ids are not all between 0 and {MAX_ID:,}")
    return [token_bytes.get(token, b"") for token in range(max(token_bytes) + 1)]


def _parse_line(line: str) -> tuple[int, bytes]:
    """The id and the bytes in one line, whose literal is a Python string or bytes."""
    token, rest = line.split(maxsplit=1)
    literal, length = rest.rsplit(maxsplit=1)
    quote = literal[0]
    is_quoted = quote in "'\"" and literal.find(quote, 1) == len(literal) - 1
    if is_quoted and "\\" not in literal:
        value: object = literal[1:-1]  # nearly every line, and far quicker than the parser
    elif len(literal) <= _MAX_LITERAL and _STRING.fullmatch(literal):
        value = ast.literal_eval(literal)
    else:
        raise ValueError(literal)
    spelling = value.encode() if isinstance(value, str) else value
    if not isinstance(spelling, bytes) or len(spelling) != int(length):
        raise ValueError(literal)
    return int(token), spelling
