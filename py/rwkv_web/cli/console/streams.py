"""The encodings of the standard streams: a terminal has its own, and a pipe or a file UTF-8."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import TextIO, cast

from rwkv_web.decoding import codec_of, not_utf8

# Python's "surrogateescape" puts one of these in place of each byte that it cannot decode.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def has_undecoded_bytes(text: str) -> bool:
    """Whether an argument or a line of input held bytes that are not valid in its encoding."""
    return _UNDECODED_BYTE.search(text) is not None


def set_up_output() -> None:
    """Write redirected output as UTF-8, where Windows would use a code page that lacks 你."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            # A file's name may fit no encoding.
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def piped_lines(stream: TextIO) -> Iterator[str]:
    """The lines of a pipe or a file, without their ends, each as soon as it has arrived.

    They are decoded as any text file is. A line that is not UTF-8 `has_undecoded_bytes`.
    """
    if isinstance(stream, io.TextIOWrapper):
        return _decode_lines(cast(io.BufferedIOBase, stream.buffer))
    return (line.rstrip("\r\n") for line in stream)  # such as a StringIO, which holds no bytes


def _decode_lines(pipe: io.BufferedIOBase) -> Iterator[str]:
    first_chunk = pipe.read1()
    chunks = chain([first_chunk], iter(pipe.read1, b""))
    decoder = codecs.getincrementaldecoder(codec_of(first_chunk))("surrogateescape")
    unfinished_line = ""
    try:
        for chunk in chunks:
            *lines, unfinished_line = (unfinished_line + decoder.decode(chunk)).split("\n")
            for line in lines:
                yield line.removesuffix("\r")
        unfinished_line += decoder.decode(b"", final=True)
    except UnicodeDecodeError:  # damaged UTF-16
        raise not_utf8("The input") from None
    if unfinished_line:
        yield unfinished_line
