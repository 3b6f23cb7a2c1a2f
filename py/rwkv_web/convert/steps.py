"""A conversion in steps, for a caller that holds the files itself, as the page does.

Each step opens the input anew, so nothing is left open if the next one never comes.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from rwkv_web.convert.contents import open_contents
from rwkv_web.convert.options import DEFAULT_STEM, FORMATS, ConvertOptions
from rwkv_web.convert.plan import Conversion, ConversionPlan
from rwkv_web.convert.targets import plan_for
from rwkv_web.convert.writing import Meter, Progress, Receipt, verify, write_output
from rwkv_web.errors import OptionError
from rwkv_web.sources import open_sources
from rwkv_web.sources.sinks import Sink

ConvertRequest = Mapping[
    str, Any
]  # `model`, the output's `name`, and the fields of `ConvertOptions`


async def plan(sink: Sink, report: Progress, request: ConvertRequest) -> Conversion:
    async with _opened(request) as planned:
        return planned.described()


async def write(sink: Sink, report: Progress, request: ConvertRequest, index: int) -> Receipt:
    """One of the plan's files."""
    async with _opened(request) as planned:
        before = sum(output.nbytes for output in planned.outputs[:index])
        meter = Meter(report, "write", planned.nbytes, before)
        return await write_output(planned.outputs[index], sink, meter)


async def check(
    sink: Sink,
    report: Progress,
    request: ConvertRequest,
    files: object,
    receipts: Sequence[Mapping[str, int]],
) -> None:
    """`files` are all of the plan's, as they read back."""
    expected = [Receipt(**receipt) for receipt in receipts]
    async with _opened(request) as planned:
        await verify(planned, await open_sources(files), expected, report)


STEPS: dict[str, Any] = {"plan": plan, "write": write, "check": check}


@asynccontextmanager
async def _opened(request: ConvertRequest) -> AsyncIterator[ConversionPlan]:
    given = dict(request)
    model, name = given.pop("model", None), given.pop("name", None)
    if name is not None and (not isinstance(name, str) or not name):
        raise OptionError(f"name is the name of the file to write, not {name!r:.60}.")
    options = ConvertOptions(**given).tidied().for_rwkv(name)
    with ExitStack() as files:
        sources = await open_sources(model)
        for source in sources:
            files.callback(source.close)
        contents = await open_contents(sources, options, files)
        name = name or DEFAULT_STEM + FORMATS[str(options.to)].ending
        yield await plan_for(contents, name, options)
