"""Bytes into text, for every file and stream that users bring."""

import codecs

from rwkv_web.errors import FileError


def codec_of(start: bytes) -> str:
    """UTF-8, or UTF-16 for bytes that start with its byte-order mark. Both codecs drop a mark."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def decode_text(data: bytes, name: str) -> str:
    """The text of the file called `name`. Any other encoding is refused."""
    try:
        return data.decode(codec_of(data))
    except UnicodeDecodeError:
        raise not_utf8(name) from None


def not_utf8(name: str) -> FileError:
    """The error for text in an encoding that is not read."""
    return FileError(f"{name} is not UTF-8 text. Save it as UTF-8.", reason="not-utf8", file=name)
