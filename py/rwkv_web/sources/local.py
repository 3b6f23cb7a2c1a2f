"""Files and folders on a file system."""

import os
import sys
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from rwkv_web.arrays import Bytes
from rwkv_web.errors import FileError
from rwkv_web.sources.source import Source

# Windows can neither replace nor delete an open file, so there a file is closed after each read.
HOLD_FILES_OPEN = sys.platform != "win32"


def _unreadable(message: str, name: str) -> FileError:
    return FileError(message, reason="unreadable", file=name)


def _read_range(file: BufferedIOBase, name: str, offset: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    file.seek(offset)
    if file.readinto(data.data) != size:
        raise _unreadable(f"{name} became shorter while it was being read. Open it again.", name)
    return data


class FileSource(Source):
    """A file on disk. It is opened at the first read, so listing a folder holds no handles."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        status = path.stat()
        super().__init__(name or path.name, status.st_size)
        self._modified = status.st_mtime_ns
        self.path = path.absolute()
        self._file: BufferedIOBase | None = None

    async def _read(self, offset: int, size: int) -> Bytes:
        try:
            if not HOLD_FILES_OPEN:
                return self._read_and_close(offset, size)
            self._file = self._file or self.path.open("rb")
            return _read_range(self._file, self.name, offset, size)
        except OSError as error:
            raise _unreadable(f"Cannot read {self.path}: {error.strerror}.", self.name) from None

    def _read_and_close(self, offset: int, size: int) -> Bytes:
        with self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
                raise _unreadable(
                    f"{self.path} has changed since it was opened. Open it again.", self.name
                )
            return _read_range(file, self.name, offset, size)

    async def sibling(self, name: str) -> Source | None:
        path = self.path.parent / name
        try:
            return FileSource(path) if path.name == name and path.is_file() else None
        except OSError:
            return None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def open_path(path: Path) -> list[Source]:
    """The file, or the visible files directly inside the folder."""
    try:
        if path.is_file():
            return [FileSource(path)]
        if not path.exists():
            raise FileError(
                f"There is no file or folder at {path}. Check the path.",
                reason="not-found",
                file=str(path),
            )
        if not path.is_dir():
            raise FileError(f"{path} is a pipe or a device. Save it as a file first.")
        files = sorted(p for p in path.iterdir() if p.is_file() and not p.name.startswith("."))
        if not files:
            raise FileError(f"The folder {path} holds no files. Choose another.")
        return [FileSource(file) for file in files]
    except OSError as error:
        raise _unreadable(f"Cannot read {path}: {error.strerror}.", str(path)) from None
