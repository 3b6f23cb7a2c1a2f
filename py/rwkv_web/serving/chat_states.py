"""A cached chat state as bytes, for a page to keep between visits.

Little-endian: "RWKVCHAT", u32 version, u32 CRC-32 of the rest, u32 tokens read, the 36-byte
cache key (a hash of what was read), the SHA-256 of the model's fingerprint, then the state.
"""

import struct
import zlib
from hashlib import sha256
from typing import NamedTuple

from rwkv_web.checkpoint.fingerprint import sampled_part
from rwkv_web.errors import FileError, OptionError
from rwkv_web.runtime import State
from rwkv_web.serving.cache import Entry

_MAGIC = b"RWKVCHAT"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sII")
_HEADER = struct.Struct("<I36s32s")


class StoredChatState(NamedTuple):
    key: bytes
    maker: bytes
    entry: Entry


def write_chat_state(key: bytes, entry: Entry, fingerprint: str) -> bytes:
    header = _HEADER.pack(entry.tokens, key, sha256(fingerprint.encode()).digest())
    state = entry.state.to_bytes()
    checksum = zlib.crc32(state, zlib.crc32(header))
    return b"".join([_PREAMBLE.pack(_MAGIC, _VERSION, checksum), header, state])


def read_chat_state(data: object, *fingerprints: str) -> tuple[bytes, Entry] | None:
    """The key and the entry, or None if another model or another version of this form made it."""
    stored = unpack_chat_state(data)
    known_by = (*fingerprints, *map(sampled_part, fingerprints))  # the first release knew that part
    if stored and stored.maker in [sha256(mark.encode()).digest() for mark in known_by]:
        return stored.key, stored.entry
    return None


def unpack_chat_state(data: object) -> StoredChatState | None:
    """None if another version of this form made it."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise OptionError(
            f"A chat state is the bytes that were exported, not {type(data).__name__}."
        )
    view = memoryview(data)
    if len(view) < _PREAMBLE.size + _HEADER.size or view[: len(_MAGIC)] != _MAGIC:
        raise FileError("This is not an exported chat state. Discard it; the chat is read again.")
    _, version, checksum = _PREAMBLE.unpack_from(view)
    if version != _VERSION:
        return None
    body = view[_PREAMBLE.size :]
    if zlib.crc32(body) != checksum:
        raise FileError(
            "This chat state is cut off or damaged. Discard it; the chat is read again."
        )
    tokens, key, maker = _HEADER.unpack_from(body)
    return StoredChatState(key, maker, Entry(State.from_bytes(bytes(body[_HEADER.size :])), tokens))
