"""GPT-2's byte-level alphabet, in which a vocabulary spells each byte as one visible character."""

import codecs
import re

# A visible byte is spelt as itself in Latin-1. The others take U+0100 onwards, in order.
_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
_ALPHABET = "".join(
    chr(byte if byte in _VISIBLE else 0x100 + _INVISIBLE.index(byte)) for byte in range(256)
)
_BYTE_OF = codecs.charmap_build(_ALPHABET)

# RWKV's releases fill each id that has no token with its number, between two private characters.
_PLACEHOLDER = re.compile("\ue000[0-9]+\ue001")


def spell(text: str) -> str:
    """The text's UTF-8 bytes, in the alphabet."""
    spelling, _ = codecs.charmap_decode(text.encode(), "strict", _ALPHABET)
    return spelling


def unspell(spelling: str) -> bytes:
    """The bytes that a string in the alphabet stands for. Any other raises UnicodeEncodeError."""
    data, _ = codecs.charmap_encode(spelling, "strict", _BYTE_OF)
    return data


def is_placeholder(spelling: str) -> bool:
    """Whether this entry of a vocabulary only fills an id that has no token."""
    return _PLACEHOLDER.fullmatch(spelling) is not None


def token_bytes(spelling: str) -> bytes:
    """The bytes of a byte-level token. One that is not spelt in the alphabet stands for itself."""
    try:
        return unspell(spelling)
    except UnicodeEncodeError:
        return b"" if is_placeholder(spelling) else spelling.encode()
