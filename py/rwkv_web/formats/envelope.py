"""The start of our own binary files: a magic, a format version, and a header's length."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

from rwkv_web.errors import FileError

_PREFIX = struct.Struct("<8s2I")


@dataclass(frozen=True)
class Envelope:
    """One of those formats: a file is this prefix, a header, and then a body."""

    magic: bytes
    version: int
    name: str  # for messages, as in "This state has..."
    wrong_file_message: str  # for a file of another kind

    def pack(self, header: bytes, body: Iterable[memoryview]) -> bytes:
        """The whole file."""
        return b"".join([_PREFIX.pack(self.magic, self.version, len(header)), header, *body])

    def open(self, data: bytes) -> tuple[bytes, int]:
        """The header, and the offset of the body."""
        if len(data) < _PREFIX.size or not data.startswith(self.magic):
            raise FileError(self.wrong_file_message)
        _, version, length = _PREFIX.unpack_from(data)
        if version != self.version:
            raise FileError(
                f"This {self.name} has format version {version}, and this rwkv-web reads "
                f"version {self.version}. Update rwkv-web."
            )
        end = _PREFIX.size + length
        return data[_PREFIX.size : end], end
