"""A cached chat state as bytes, for a page to store between visits.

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
_ADVICE = "Discard it; the chat is read again."


class StoredChatState(NamedTuple):
    """An entry of the prefix cache, with its key and the model that it belongs to."""

    key: bytes
    model_hash: bytes  # of the model's fingerprint
    entry: Entry


def write_chat_state(key: bytes, entry: Entry, fingerprint: str) -> bytes:
    header = _HEADER.pack(entry.tokens, key, _hash(fingerprint))
    state = entry.state.to_bytes()
    checksum = zlib.crc32(state, zlib.crc32(header))
    return b"".join([_PREAMBLE.pack(_MAGIC, _VERSION, checksum), header, state])


def read_chat_state(data: object, *fingerprints: str) -> StoredChatState | None:
    """The stored state, if it is of this format version and a model with such a fingerprint."""
    stored = unpack_chat_state(data)
    if stored is None:
        return None
    for fingerprint in fingerprints:
        # The earliest stored states know only the sampled part of their model's fingerprint.
        if stored.model_hash in (_hash(fingerprint), _hash(sampled_part(fingerprint))):
            return stored
    return None


def unpack_chat_state(data: object) -> StoredChatState | None:
    """The stored state, whichever model made it. None if it is of another format version."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise OptionError(
            f"A chat state is the bytes that were exported, not {type(data).__name__}."
        )
    view = memoryview(data)
    if len(view) < _PREAMBLE.size + _HEADER.size or view[: len(_MAGIC)] != _MAGIC:
        raise FileError(f"This is not an exported chat state. {_ADVICE}")
    _, version, checksum = _PREAMBLE.unpack_from(view)
    if version != _VERSION:
        return None
    body = view[_PREAMBLE.size :]
    if zlib.crc32(body) != checksum:
        message = f"This chat state is cut off or damaged. {_ADVICE}"
        raise FileError(message, reason="damaged", file="The chat state")
    tokens, key, model_hash = _HEADER.unpack_from(body)
    state = State.from_bytes(bytes(body[_HEADER.size :]))
    return StoredChatState(key, model_hash, Entry(state, tokens))


def _hash(fingerprint: str) -> bytes:
    return sha256(fingerprint.encode()).digest()
