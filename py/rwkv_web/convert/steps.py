"""A conversion as three separate calls, for a caller that holds the files itself, as the page does.

The steps are `plan`, `write` for each file, and `check`. Each opens the input anew, so nothing is
left open if the next one never comes. All take a sink and a progress callback, as the bridge
passes both to every step.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from rwkv_web.convert.contents import open_contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Conversion, ConversionPlan
from rwkv_web.convert.targets import plan_for
from rwkv_web.convert.writer import Checksum, ProgressMeter, verify, write_output
from rwkv_web.errors import Option, OptionError
from rwkv_web.sources import open_sources
from rwkv_web.sources.sinks import Sink
from rwkv_web.sources.source import Progress

# `model`, the output's `name`, and the fields of `ConvertOptions`.
ConvertRequest = Mapping[str, Any]


async def plan(sink: Sink, report: Progress, request: ConvertRequest) -> Conversion:
    """Report what would be written."""
    async with _open_plan(request) as planned:
        return planned.report()


async def write(sink: Sink, report: Progress, request: ConvertRequest, index: int) -> Checksum:
    """Write one of the plan's files to the sink."""
    async with _open_plan(request) as planned:
        bytes_before = sum(output.nbytes for output in planned.outputs[:index])
        meter = ProgressMeter(report, "write", planned.nbytes, bytes_before)
        return await write_output(planned.outputs[index], sink, meter)


async def check(
    sink: Sink,
    report: Progress,
    request: ConvertRequest,
    files: object,
    receipts: Sequence[Mapping[str, int]],
) -> None:
    """Verify all of the plan's `files`. `receipts` are the checksums that `write` returned."""
    checksums = [Checksum(**receipt) for receipt in receipts]
    async with _open_plan(request) as planned:
        await verify(planned, await open_sources(files), checksums, report)


STEPS: dict[str, Any] = {"plan": plan, "write": write, "check": check}


@asynccontextmanager
async def _open_plan(request: ConvertRequest) -> AsyncIterator[ConversionPlan]:
    """The request's plan, whose inputs stay open for the length of the block."""
    given = dict(request)
    model = given.pop("model", None)
    name = given.pop("name", None)
    if name is not None and (not isinstance(name, str) or not name):
        raise OptionError(Option("name"), f" is the name of the file to write, not {name!r:.60}.")
    options = ConvertOptions(**given).normalised().for_rwkv(name)
    with ExitStack() as cleanup:
        sources = await open_sources(model)
        for source in sources:
            cleanup.callback(source.close)
        contents = await open_contents(sources, options, cleanup)
        yield await plan_for(contents, name or options.default_name, options)
