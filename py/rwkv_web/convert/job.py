"""A conversion to files on disk, which appear whole and checked or not at all."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rwkv_web.convert.contents import open_contents
from rwkv_web.convert.options import DEFAULT_STEM, FORMATS, ConvertOptions, check_flag
from rwkv_web.convert.plan import Conversion, ConversionPlan, ConvertedFile
from rwkv_web.convert.targets import plan_for
from rwkv_web.convert.writing import Meter, Progress, verify, write_output
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.sniff import sniff
from rwkv_web.sources import FileSource, open_sources
from rwkv_web.sources.downloads import Download, downloadable
from rwkv_web.sources.sinks import check_outputs, file_sink, resolve_output


@dataclass
class ConversionJob:
    plan: ConversionPlan
    paths: list[Path]  # of the plan's outputs
    downloads: list[Download]
    overwrite: bool

    async def run(self, report: Progress | None = None) -> Conversion:
        with ExitStack() as stack:
            stack.enter_context(_folder(resolve_output(self.paths[0]).parent))
            sinks = [stack.enter_context(file_sink(path, self.overwrite)) for path in self.paths]
            for download in self.downloads:
                await download.fetch(report)
            meter = Meter(report, "write", self.plan.nbytes)
            receipts = [
                await write_output(output, sink, meter)
                for output, sink in zip(self.plan.outputs, sinks, strict=True)
            ]
            written = [FileSource(sink.temporary) for sink in sinks]
            try:
                await verify(self.plan, written, receipts, report)
            finally:
                for file in written:
                    file.close()
            await _check_with_safetensors(written[0])
            check_outputs(self.paths, [], self.overwrite)  # one may have appeared meanwhile
        for download in self.downloads:
            download.discard()
        sizes = zip(self.paths, receipts, strict=True)
        return self.plan.described([ConvertedFile(str(path), one.size) for path, one in sizes])


@asynccontextmanager
async def open_job(
    model: object, output: object, options: ConvertOptions, overwrite: bool
) -> AsyncIterator[ConversionJob]:
    """Reads only headers, so that whatever can be refused is refused before any long work."""
    check_flag("overwrite", overwrite)
    options, path = options.tidied(), _as_path(output)
    with ExitStack() as files:
        sources = downloadable(await open_sources(model))
        for source in sources:
            files.callback(source.close)
        if await sniff(sources[0]) == "llama":
            from rwkv_web.convert.llama import default_output, open_llama, plan_llama

            llama = await open_llama(sources, files)
            path = path or default_output(sources[0])
            plan, used = plan_llama(llama, path.name, options), llama.files
        else:
            options = options.for_rwkv(path.name if path else None)
            path = path or Path(DEFAULT_STEM + FORMATS[str(options.to)].ending)
            contents = await open_contents(sources, options, files)
            plan, used = await plan_for(contents, path.name, options), contents.sources

        if not plan.in_folder and resolve_output(path).is_dir():
            raise FileError(f"{path} is a folder. Name a file to write.")
        folder = path if plan.in_folder else path.parent
        paths = [folder / output.name for output in plan.outputs]
        inputs = [sources, used, options.lora, options.state, options.tokenizer]
        check_outputs(paths, inputs, overwrite)
        yield ConversionJob(plan, paths, [s for s in used if isinstance(s, Download)], overwrite)


def _as_path(output: object) -> Path | None:
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or output == "":
        raise OptionError(f"The output is a path, not {output!r:.60}.")
    return Path(os.path.expanduser(output))  # noqa: PTH111 (leaves "~name" alone)


@contextmanager
def _folder(path: Path) -> Iterator[None]:
    """After a failure, removes the folders that writing made."""
    missing = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
    try:
        yield
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise


async def _check_with_safetensors(file: FileSource) -> None:
    """The format's own library is stricter than our reader. Pyodide does not have it."""
    kind = await sniff(file)
    file.close()
    if kind != "safetensors" or sys.platform == "emscripten":
        return
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file.path, "numpy"):
            pass
    except SafetensorError as error:
        raise FileError(f"The safetensors package refuses {file.name}: {error}.") from None
