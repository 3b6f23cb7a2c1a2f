"""Files and folders on a file system."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


def _stamp(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is written: its size, and its time of modification."""
    return status.st_size, status.st_mtime_ns


class FileSource(Source):
    """A file on disk. It is opened at the first read, so listing a folder holds no handles.

    A model is read for as long as it is loaded, so each read checks that the file is still the one
    whose header was read.
    """

    def __init__(self, path: Path, name: str | None = None) -> None:
        status = path.stat()
        super().__init__(name or path.name, status.st_size)
        self._stamp = _stamp(status)
        self.path = path.absolute()
        self._file: BufferedIOBase | None = None

    async def _read(self, offset: int, size: int) -> Bytes:
        with self._opened() as file:
            data = np.empty(size, np.uint8)
            file.seek(offset)
            if file.readinto(data.data) != size:
                raise self._changed()
            return data

    async def outlive_replacement(self) -> None:
        """Keep the present contents readable until `close`, when another file takes this name."""
        with self._opened() as file:
            if file is self._file:
                return  # an open file does not need its name
            # Imported here, since only Windows comes this far.
            import shutil
            import tempfile

            with ExitStack() as on_failure:
                copy = on_failure.enter_context(tempfile.TemporaryFile())
                await asyncio.to_thread(shutil.copyfileobj, file, copy)
                copy.flush()
                on_failure.pop_all()
            self._file = copy
            self._stamp = _stamp(os.fstat(copy.fileno()))

    @contextmanager
    def _opened(self) -> Iterator[BufferedIOBase]:
        """The open file, unless it has changed."""
        try:
            with ExitStack() as stack:
                if HOLD_FILES_OPEN:
                    self._file = self._file or self.path.open("rb")
                file = self._file or stack.enter_context(self.path.open("rb"))
                if _stamp(os.fstat(file.fileno())) != self._stamp:
                    raise self._changed()
                yield file
        except OSError as error:
            raise _unreadable(f"Cannot read {self.path}: {error.strerror}.", self.name) from None

    def _changed(self) -> FileError:
        return _unreadable(
            f"{self.path} has changed since it was opened. Open it again.", self.name
        )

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
