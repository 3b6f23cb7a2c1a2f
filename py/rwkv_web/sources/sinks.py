"""Where bytes go: memory, a caller's stream, or a file that appears only once it is whole.

Whatever writes a file that a user named calls `check_outputs` before its work, and then writes
through `file_sink`.
"""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable

from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.sources.local import FileSource

StrPath = str | os.PathLike[str]


@runtime_checkable
class Sink(Protocol):
    """Anything that takes bytes in order."""

    async def write(self, data: bytes, /) -> object: ...


class MemorySink:
    """A sink that collects its bytes in `data`."""

    def __init__(self) -> None:
        self.data = bytearray()

    async def write(self, data: bytes) -> None:
        self.data += data


class FileSink:
    """A sink for the file `path`. Until that is complete, its bytes can be read at `temporary`."""

    def __init__(self, file: BinaryIO, path: Path, temporary: Path) -> None:
        self._file = file
        self.path = path
        self.temporary = temporary

    async def write(self, data: bytes) -> None:
        with _explaining_errors(self.path):
            self._file.write(data)
            self._file.flush()


def resolve_output(path: StrPath) -> Path:
    """The absolute path at which a file of this name will be written.

    `new/../a` is `a`, even while there is no folder `new`. A link in the last place is not
    followed, since writing replaces the link and not what it points to.
    """
    if "\0" in os.fspath(path):
        raise FileError("A file's name cannot hold a NUL character.")
    expanded = _expand_home(path)
    if expanded.name == "..":
        return Path(os.path.realpath(expanded))
    return Path(os.path.realpath(expanded.parent)) / expanded.name


def check_outputs(outputs: Iterable[StrPath], inputs: Iterable[object], overwrite: bool) -> None:
    """Refuse outputs that would replace an input or, without `overwrite`, any existing file.

    Files are compared by identity, so no spelling, symbolic link or hard link hides one. An input
    is a path, a folder (for each file in it), an open source, an adapter as the option `lora`
    lists it, or a list of those. Anything else, such as None, a URL or bytes, names no file.
    """
    outputs = list(outputs)
    for output in outputs:
        _check_replaceable(output, overwrite=True)

    input_files = {_file_identity(path) for path in _paths_in(inputs)}
    for output in outputs:
        identity = _file_identity(resolve_output(output))
        if identity is not None and identity in input_files:
            raise FileError(
                f"{output} is an input, which is never overwritten. Choose another name.",
                file=str(output),
            )

    for output in outputs:
        _check_replaceable(output, overwrite)


def would_replace(target: object, source: FileSource) -> bool:
    """Whether writing to `target`, as `open_sink` takes it, replaces the file of `source`."""
    if not isinstance(target, str | os.PathLike):
        return False
    identity = _file_identity(resolve_output(target))
    return identity is not None and identity == _file_identity(source.path)


@contextmanager
def file_sink(path: StrPath, overwrite: bool = False) -> Iterator[FileSink]:
    """A sink that writes under a temporary name, and renames the file if the block succeeds.

    Missing folders are made.
    """
    _check_replaceable(path, overwrite)
    target = resolve_output(path)
    # The ending stays, since it tells a `.st` file from a plain safetensors one.
    temporary = target.with_name(f".rwkv-web-{os.urandom(4).hex()}.partial{target.suffix}")
    with _explaining_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        sweep_drafts(target.parent)
        file = temporary.open("xb")
    try:
        with suppress(OSError):  # a file system with no locks, where nothing is swept either
            lock(file)
        yield FileSink(file, Path(path), temporary)
        _check_replaceable(path, overwrite)  # a file may have appeared meanwhile
        with _explaining_errors(path):
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which renames no open file
                file.close()
            temporary.replace(target)
    finally:
        with suppress(OSError):  # a full disk, which is being reported already
            file.close()
        temporary.unlink(missing_ok=True)


@contextmanager
def open_sink(
    target: object, overwrite: bool = False, inputs: Iterable[object] = ()
) -> Iterator[Sink]:
    """A sink for a path, which must be none of `inputs`. A caller's own sink passes through."""
    if isinstance(target, str | os.PathLike) and target != "":
        check_outputs([target], inputs, overwrite)
        with file_sink(target, overwrite) as sink:
            yield sink
    elif isinstance(target, Sink) and not hasattr(target, "fileno"):
        yield target
    else:
        raise OptionError(f"Expected a path or an object with an async write, not {target!r:.60}.")


def sweep_drafts(folder: Path) -> None:
    """Delete the temporary files of killed runs. A live run holds a lock on its own."""
    if sys.platform == "emscripten":
        return
    for draft in folder.glob(".rwkv-web-*.part*"):
        with suppress(OSError):
            if draft.is_file():
                with draft.open("r+b") as file:
                    lock(file)
                draft.unlink()


def lock(file: BinaryIO) -> None:
    """Lock a file until it is closed. Windows needs no lock, since it deletes no open file."""
    if sys.platform != "win32" and sys.platform != "emscripten":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _check_replaceable(path: StrPath, overwrite: bool) -> None:
    target = resolve_output(path)
    with _explaining_errors(path):
        if target.exists() and not target.is_file():
            raise FileError(f"{path} is a folder or a device. Name a file to write.")
    if os.path.lexists(target) and not overwrite:
        raise FileError(
            f"{path} exists already. Choose another name, or use ",
            Option("overwrite"),
            ".",
            reason="exists",
            file=str(path),
        )


def _paths_in(inputs: Iterable[object]) -> Iterator[Path]:
    """The local files that the inputs of `check_outputs` name."""
    for given in inputs:
        if isinstance(given, FileSource):
            yield given.path
        elif isinstance(given, Mapping):
            yield from _paths_in([given.get("source")])
        elif isinstance(given, list | tuple):
            yield from _paths_in(given)
        elif isinstance(given, str | os.PathLike) and given != "":
            path = _expand_home(given)
            yield path
            with suppress(OSError, ValueError):  # not a folder
                yield from path.iterdir()


def _file_identity(path: Path) -> tuple[int, int] | None:
    """The device and inode, which all names of one file share. None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _expand_home(path: StrPath) -> Path:
    # `Path.expanduser` fails on a file whose name only starts with "~".
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def _explaining_errors(path: StrPath) -> Iterator[None]:
    """Turn the system's error into one that names the file being written."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FileError(message, reason="storage-full") from None
        raise FileError(message) from None
