"""Where bytes go: memory, a caller's stream, or a file that appears only once it is whole."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable

from rwkv_web.errors import FileError, OptionError


@runtime_checkable
class Sink(Protocol):
    async def write(self, data: bytes, /) -> object: ...


class MemorySink:
    def __init__(self) -> None:
        self.data = bytearray()

    async def write(self, data: bytes) -> None:
        self.data += data


class FileSink:
    """What has been written can be read back from `temporary`, to check it before it is kept."""

    def __init__(self, file: BinaryIO, path: Path, temporary: Path) -> None:
        self._file, self.path, self.temporary = file, path, temporary

    async def write(self, data: bytes) -> None:
        with _writing(self.path):
            self._file.write(data)
            self._file.flush()


@contextmanager
def file_sink(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[FileSink]:
    """Write under a temporary name, and rename if the block ends well. Makes missing folders."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (leaves "~name" alone)
    if "\0" in str(path):
        raise FileError("A file's name cannot hold a NUL character.")
    with _writing(path):
        if path.exists() and not path.is_file():
            raise FileError(f"{path} is a folder or a device. Name a file to write.")
        if path.exists() and not overwrite:
            raise FileError(f"{path} exists already. Choose another name, or ask to overwrite it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep_drafts(path.parent)
        # The ending stays, since it tells a `.st` file from a plain safetensors one.
        temporary = path.with_name(f".rwkv-web-{os.urandom(4).hex()}.partial{path.suffix}")
        file = temporary.open("xb")
        with suppress(OSError):  # a file system with no locks, where nothing is swept either
            lock(file)
    try:
        yield FileSink(file, path, temporary)
        with _writing(path):
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which renames no open file
                file.close()
            temporary.replace(path)
    finally:
        with suppress(OSError):  # a full disk, which is being reported already
            file.close()
        temporary.unlink(missing_ok=True)


def sweep_drafts(folder: Path) -> None:
    """Deletes the half files of killed runs. A run that still writes holds a lock on its own."""
    for draft in folder.glob(".rwkv-web-*.part*"):
        with suppress(OSError):
            if sys.platform != "emscripten" and draft.is_file():
                with draft.open("r+b") as file:
                    lock(file)
                draft.unlink()


def lock(file: BinaryIO) -> None:
    """Lasts until the file is closed. Windows needs none, since it deletes no open file."""
    if sys.platform != "win32" and sys.platform != "emscripten":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def open_sink(target: object, overwrite: bool = False) -> Iterator[Sink]:
    """A path as a `file_sink`. A sink passes through, and its owner closes it."""
    if isinstance(target, str | os.PathLike) and target != "":
        with file_sink(target, overwrite) as sink:
            yield sink
    elif isinstance(target, Sink) and not hasattr(target, "fileno"):
        yield target
    else:
        raise OptionError(f"Expected a path or an object with an async write, not {target!r:.60}.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None
