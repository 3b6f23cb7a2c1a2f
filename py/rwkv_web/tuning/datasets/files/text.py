"""Plain text files, read a slice at a time."""

import codecs
import io
from collections.abc import AsyncIterator

from rwkv_web.decoding import codec_of
from rwkv_web.errors import FileError
from rwkv_web.sources import Source

SLICE_BYTES = 256 << 10


async def read_slices(source: Source) -> AsyncIterator[str]:
    """The file's text in slices, with Unix line ends."""
    start = await source.read(0, min(source.size, 2))
    byte_decoder = codecs.getincrementaldecoder(codec_of(start.tobytes()))()
    decoder = io.IncrementalNewlineDecoder(byte_decoder, translate=True)
    line = 1
    for offset in range(0, source.size, SLICE_BYTES):
        size = min(SLICE_BYTES, source.size - offset)
        data = await source.read(offset, size)
        try:
            text = decoder.decode(data.tobytes(), final=offset + size == source.size)
        except UnicodeDecodeError as error:
            raise _not_text(source, line + error.object.count(b"\n", 0, error.start)) from None
        if "\0" in text:  # valid UTF-8, but only binary files have it
            raise _not_text(source, line + text.count("\n", 0, text.index("\0")))
        line += text.count("\n")
        yield text


def _not_text(source: Source, line: int) -> FileError:
    return FileError(
        f"In {source.name}, line {line} is not UTF-8 text. Save the file as UTF-8, and unpack it "
        "if it is an archive.",
        reason="not-utf8",
        file=source.name,
    )


async def split_into_windows(
    pieces: AsyncIterator[list[int]], length: int | None
) -> AsyncIterator[list[int]]:
    """Runs of `length` tokens, or of any length if that is None.

    Each begins with the token that ended the one before, so every token is scored once.
    """
    pending: list[int] = []
    async for tokens in pieces:
        pending += tokens
        size = length or max(len(pending), 2)
        start = 0
        while len(pending) - start >= size:
            yield pending[start : start + size]
            start += size - 1
        pending = pending[start:]
    if len(pending) > 1:
        yield pending
