"""Writes a plan's files to sinks, and checks them as they are read back."""

import asyncio
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.convert.plan import ConversionPlan, Output, listing
from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.sources import Source
from rwkv_web.sources.sinks import Sink

Progress = Callable[[str, int, int], object]  # the stage, bytes done, bytes in all

SLICE_BYTES = 8 << 20
SECONDS_BETWEEN_REPORTS = 0.05


@dataclass
class Receipt:
    """What went into one file."""

    size: int = 0
    checksum: int = 0

    def add(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self.checksum = zlib.crc32(data, self.checksum)


class Meter:
    """Reports a stage's progress. Local reads never wait, so this is where it can be cancelled."""

    def __init__(self, report: Progress | None, stage: str, total: int, done: int = 0) -> None:
        self._report, self._stage, self._total, self._done = report, stage, total, done
        self._reported = 0.0

    async def advance(self, count: int) -> None:
        self._done += count
        finished = count and self._done - count < self._total <= self._done
        if finished or time.monotonic() - self._reported > SECONDS_BETWEEN_REPORTS:
            if self._report:
                self._report(self._stage, min(self._done, self._total), self._total)
            await asyncio.sleep(0)
            self._reported = time.monotonic()


@dataclass
class _MeteredSink:
    sink: Sink
    meter: Meter
    receipt: Receipt

    async def write(self, data: bytes) -> None:
        if data:
            self.receipt.add(data)
            await self.sink.write(data)
        await self.meter.advance(len(data))


async def write_output(output: Output, sink: Sink, meter: Meter) -> Receipt:
    recording = _MeteredSink(sink, meter, Receipt())
    await output.write(recording)
    return recording.receipt


async def verify(
    plan: ConversionPlan,
    files: Sequence[Source],
    receipts: Sequence[Receipt],
    report: Progress | None,
) -> None:
    """Every byte is the one that was written, and the files open as the tensors planned."""
    meter = Meter(report, "verify", sum(receipt.size for receipt in receipts))
    for output, file, receipt in zip(plan.outputs, files, receipts, strict=True):
        file.name, found = output.name, Receipt()
        for start in range(0, file.size, SLICE_BYTES):
            data = await file.read(start, min(SLICE_BYTES, file.size - start))
            found.add(data.data)
            await meter.advance(data.size)
        if found != receipt:
            raise FileError(
                f"{output.name} did not read back as it was written. The disk may be full or "
                "failing: try again, or write it elsewhere."
            )
    weights = [file for output, file in zip(plan.outputs, files, strict=True) if output.tensors]
    if plan.to == "saved":  # its matrices are listed as the engine sees them
        await open_checkpoint(weights)
    elif set(listing((await open_container(weights)).tensors)) != set(plan.described().tensors):
        raise FileError(
            f"{weights[0].name} does not open as the tensors that were written to it. This is a "
            "fault in rwkv-web: please report it."
        )
