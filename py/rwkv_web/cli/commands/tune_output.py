"""The two files that `tune` writes: the result OUT, and the progress OUT.resume."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rwkv_web.convert import convert
from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.sources.sinks import check_outputs, file_sink, resolve_output
from rwkv_web.tuning.reports import TuneRun

_RESULT_ENDINGS = {
    "state": (".pth", ".safetensors", ".st", ".state"),
    "lora": (".pth", ".safetensors", ".st"),
}


class _ProbeEndedError(Exception):
    """Ends a trial write, which then leaves no file."""


class TuneOutput:
    """Checks both files before a run, and then reads, writes and deletes them."""

    def __init__(self, result: Path, method: str) -> None:
        endings = _RESULT_ENDINGS[method]
        if result.suffix.lower() not in endings:
            raise OptionError(f"The result of this method is written as {', '.join(endings)}.")
        self._result = result
        self._progress = result.with_name(result.name + ".resume")

    def refuse_inputs(self, inputs: Iterable[object]) -> None:
        check_outputs([self._result, self._progress], inputs, overwrite=True)

    def check_writable(self, overwrite: bool) -> None:
        """Find now whatever would stop the result from being written after the long work."""
        if not overwrite and os.path.lexists(resolve_output(self._progress)):
            raise FileError(
                f"{self._progress} holds a run that was stopped. Use ",
                Option("resume"),
                " or ",
                Option("overwrite"),
                ".",
                reason="exists",
                file=str(self._progress),
            )
        with suppress(_ProbeEndedError), file_sink(self._result, overwrite):
            raise _ProbeEndedError

    def has_progress(self) -> bool:
        return resolve_output(self._progress).is_file()

    def read_progress(self) -> bytes:
        if not self.has_progress():
            raise FileError(
                f"There is no {self._progress} to go on from. Leave ",
                Option("resume"),
                " out.",
                reason="not-found",
                file=str(self._progress),
            )
        try:
            return resolve_output(self._progress).read_bytes()
        except OSError as error:
            message = f"Cannot read {self._progress}: {error.strerror}."
            raise FileError(message, reason="unreadable", file=str(self._progress)) from None

    async def write_progress(self, saved: bytes) -> None:
        with file_sink(self._progress, overwrite=True) as sink:
            await sink.write(saved)

    def delete_progress(self) -> None:
        with suppress(OSError):  # a leftover file is no reason to fail a run
            resolve_output(self._progress).unlink(missing_ok=True)

    def result_size(self) -> int:
        return resolve_output(self._result).stat().st_size

    async def write_result(self, run: TuneRun) -> list[str]:
        """Write the result, and return any warnings.

        On a full disk the progress, which is four times as large, makes room for it.
        """
        try:
            return await self._write_file(run.file)
        except FileError as error:
            if error.reason != "storage-full" or not self.has_progress():
                raise
        self.delete_progress()
        try:
            return await self._write_file(run.file)
        except FileError:
            await self.write_progress(run.saved)
            raise

    async def _write_file(self, pth: bytes) -> list[str]:
        if self._result.suffix.lower() != ".pth":
            conversion = await convert(pth, self._result, overwrite=True)
            return conversion.warnings
        with file_sink(self._result, overwrite=True) as sink:
            await sink.write(pth)
        return []
