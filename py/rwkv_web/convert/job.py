"""A conversion to files on disk, which appear whole and verified or not at all."""

import os
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rwkv_web.convert.contents import open_contents
from rwkv_web.convert.llama import default_output, open_llama, plan_llama
from rwkv_web.convert.options import ConvertOptions, check_flag
from rwkv_web.convert.plan import Conversion, ConversionPlan, ConvertedFile
from rwkv_web.convert.targets import plan_for
from rwkv_web.convert.writer import Checksum, ProgressMeter, verify, write_output
from rwkv_web.errors import FileError, OptionError
from rwkv_web.formats.sniff import sniff
from rwkv_web.sources import FileSource, open_headers
from rwkv_web.sources.remote import ServedSource
from rwkv_web.sources.sinks import FileSink, check_outputs, file_sink, resolve_output
from rwkv_web.sources.source import Progress


@dataclass(frozen=True)
class ConversionJob:
    """A plan with the paths to write it to, checked and ready to run."""

    plan: ConversionPlan
    paths: list[Path]  # one for each of the plan's outputs
    downloads: list[ServedSource]  # remote inputs, of which only the headers have been read
    overwrite: bool

    async def run(self, report: Progress | None = None) -> Conversion:
        """Download, write and verify. The files get their names when the `with` block ends."""
        with ExitStack() as stack:
            stack.enter_context(_removing_new_folders(resolve_output(self.paths[0]).parent))
            sinks = [stack.enter_context(file_sink(path, self.overwrite)) for path in self.paths]
            for download in self.downloads:
                await download.download_temporarily(report)

            meter = ProgressMeter(report, "write", self.plan.nbytes)
            checksums = [
                await write_output(output, sink, meter)
                for output, sink in zip(self.plan.outputs, sinks, strict=True)
            ]
            await self._verify(sinks, checksums, report)
            # If one of several files has appeared meanwhile, none of them is renamed.
            check_outputs(self.paths, [], self.overwrite)

        for download in self.downloads:
            download.delete_temporary_copy()
        written = [
            ConvertedFile(str(path), checksum.size)
            for path, checksum in zip(self.paths, checksums, strict=True)
        ]
        return self.plan.report(written)

    async def _verify(
        self, sinks: Sequence[FileSink], checksums: Sequence[Checksum], report: Progress | None
    ) -> None:
        with ExitStack() as stack:
            files = [stack.enter_context(closing(FileSource(sink.temporary))) for sink in sinks]
            await verify(self.plan, files, checksums, report)
            if await sniff(files[0]) == "safetensors":
                _check_with_safetensors_package(sinks[0])


@asynccontextmanager
async def open_job(
    model: object, output: object, options: ConvertOptions, overwrite: bool
) -> AsyncIterator[ConversionJob]:
    """Plan a conversion. Only headers are read, so a refusal comes before any long work."""
    check_flag("overwrite", overwrite)
    options = options.normalised()
    path = _output_path(output)
    with ExitStack() as cleanup:
        sources = await open_headers(model)
        for source in sources:
            cleanup.callback(source.close)

        if await sniff(sources[0]) == "llama":
            llama = await open_llama(sources, cleanup)
            path = path or default_output(sources[0])
            plan = plan_llama(llama, path.name, options)
            used_sources = llama.files
        else:
            options = options.for_rwkv(path.name if path else None)
            path = path or Path(options.default_name)
            contents = await open_contents(sources, options, cleanup)
            plan = await plan_for(contents, path.name, options)
            used_sources = contents.sources

        paths = _paths_of(plan, path)
        inputs = [sources, used_sources, options.lora, options.state, options.tokenizer]
        check_outputs(paths, inputs, overwrite)
        downloads = [source for source in used_sources if isinstance(source, ServedSource)]
        yield ConversionJob(plan, paths, downloads, overwrite)


def _output_path(output: object) -> Path | None:
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or output == "":
        raise OptionError(f"The output is a path, not {output!r:.60}.")
    return Path(os.path.expanduser(output))  # noqa: PTH111 (leaves "~name" alone)


def _paths_of(plan: ConversionPlan, path: Path) -> list[Path]:
    """Where the plan's files go, given the one path that the user named."""
    if plan.in_folder:
        return [path / output.name for output in plan.outputs]
    if os.path.isdir(resolve_output(path)):  # noqa: PTH112 (false for any bad name)
        raise FileError(f"{path} is a folder. Name a file to write.")
    return [path.parent / output.name for output in plan.outputs]


@contextmanager
def _removing_new_folders(folder: Path) -> Iterator[None]:
    """If the block fails, remove this folder and its parents, where the block made them."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        yield
    except BaseException:
        for each in missing:
            with suppress(OSError):
                each.rmdir()
        raise


def _check_with_safetensors_package(sink: FileSink) -> None:
    """Open the file with the format's own library, which is stricter than our reader."""
    if sys.platform == "emscripten":  # Pyodide does not have it.
        return
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(sink.temporary, "numpy"):
            pass
    except SafetensorError as error:
        raise FileError(f"The safetensors package refuses {sink.path}: {error}.") from None
