"""Writes a plan's files to sinks, and verifies them by reading them back."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from rwkv_web.arrays import Bytes
from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.convert.plan import ConversionPlan, Output, describe_tensors
from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.sources import Source
from rwkv_web.sources.sinks import Sink
from rwkv_web.sources.source import Progress

SLICE_BYTES = 8 << 20
SECONDS_BETWEEN_REPORTS = 0.05


@dataclass
class Checksum:
    """The size and the CRC-32 of a file's bytes."""

    size: int = 0
    crc32: int = 0

    def update(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self.crc32 = zlib.crc32(data, self.crc32)


class ProgressMeter:
    """Counts a stage's bytes, and reports them now and then.

    Each report also yields to the event loop. Local reads never do, so a conversion could not be
    cancelled otherwise.
    """

    def __init__(self, report: Progress | None, stage: str, total: int, done: int = 0) -> None:
        self._report = report
        self._stage = stage
        self._total = total
        self._done = done
        self._last_report_time = 0.0

    async def advance(self, count: int) -> None:
        just_finished = self._done < self._total <= self._done + count
        self._done += count
        is_due = time.monotonic() - self._last_report_time > SECONDS_BETWEEN_REPORTS
        if just_finished or is_due:
            if self._report:
                # The total leaves out the headers.
                self._report(self._stage, min(self._done, self._total), self._total)
            await asyncio.sleep(0)
            self._last_report_time = time.monotonic()


class _MeteredSink:
    """A sink that passes its bytes on, counts them and computes their checksum."""

    def __init__(self, sink: Sink, meter: ProgressMeter) -> None:
        self._sink = sink
        self._meter = meter
        self.checksum = Checksum()

    async def write(self, data: bytes) -> None:
        if data:
            self.checksum.update(data)
            await self._sink.write(data)
        await self._meter.advance(len(data))


class _RenamedSource(Source):
    """A temporary file under the name that it will have, by which a reader may know it."""

    def __init__(self, source: Source, name: str) -> None:
        super().__init__(name, source.size)
        self._source = source

    async def _read(self, offset: int, size: int) -> Bytes:
        return await self._source.read(offset, size)


async def write_output(output: Output, sink: Sink, meter: ProgressMeter) -> Checksum:
    """Write one file, and give the checksum of what went into the sink."""
    metered = _MeteredSink(sink, meter)
    await output.write(metered)
    return metered.checksum


async def verify(
    plan: ConversionPlan,
    files: Sequence[Source],
    checksums: Sequence[Checksum],
    report: Progress | None,
) -> None:
    """Check that the files hold the bytes that were written, and open as the planned tensors."""
    meter = ProgressMeter(report, "verify", sum(checksum.size for checksum in checksums))
    weight_files = []
    for output, file, expected in zip(plan.outputs, files, checksums, strict=True):
        if await _read_checksum(file, meter) != expected:
            raise FileError(
                f"{output.name} did not read back as it was written. The disk may be full or "
                "failing: try again, or write it elsewhere."
            )
        if output.tensors:
            weight_files.append(_RenamedSource(file, output.name))

    if plan.to == "saved":  # Its plan lists the matrices as the engine sees them, not as stored.
        await open_checkpoint(weight_files)
        return
    container = await open_container(weight_files)
    if set(describe_tensors(container.tensors)) != set(plan.report().tensors):
        raise FileError(
            f"{container.name} does not open as the tensors that were written to it. This is a "
            "fault in rwkv-web: please report it."
        )


async def _read_checksum(file: Source, meter: ProgressMeter) -> Checksum:
    checksum = Checksum()
    for start in range(0, file.size, SLICE_BYTES):
        data = await file.read(start, min(SLICE_BYTES, file.size - start))
        checksum.update(data.data)
        await meter.advance(data.size)
    return checksum
