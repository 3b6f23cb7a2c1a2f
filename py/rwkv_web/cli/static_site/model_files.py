"""Which files make the model that a site publishes, and whether a page could load them."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter
from rwkv_web.checkpoint.adapters.files import unmerged_adapter
from rwkv_web.checkpoint.companions import find_vocabulary
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.loaded.additions import open_additions
from rwkv_web.loaded.loading import STARTER
from rwkv_web.notices import warn_of
from rwkv_web.sources import (
    DownloadOptions,
    FileSource,
    Source,
    open_headers,
    open_sources,
)
from rwkv_web.sources.remote import UrlSource

CONFIG_NAMES = ("config.json", "adapter_config.json")


async def check_loadable(arguments: argparse.Namespace) -> list[Source]:
    """Refuse all that loading would, short of reading the weights, and a model that cannot chat.

    Gives the files beside the model that say what its unmerged LoRA pairs mean, if it has any.
    """
    for single in (arguments.state, arguments.tokenizer):
        if isinstance(single, Path) and single.is_dir():
            raise FileError(f"{single} is a folder. Name the file in it.")
    with ExitStack() as stack:
        sources = await open_headers(arguments.model or STARTER)
        base = await open_checkpoint(sources, arguments.layout, lora_alpha=arguments.lora_alpha)
        stack.callback(base.close)
        options = {"lora": arguments.lora, "state": arguments.state, "layout": arguments.layout}
        additions = await open_additions(base, options, arguments.tokenizer)
        stack.callback(additions.variant.close)
        if additions.tokenizer_problem:
            raise additions.tokenizer_problem
        warn_of([*additions.warnings, *additions.variant.warnings])
        if not base.unmerged:
            return []
        return (await unmerged_adapter(base)).files


async def files_of_model(given: Path | str) -> list[Source]:
    """The weights with their config and vocabulary, closed. The rest of a folder stays private."""
    with ExitStack() as stack:
        sources = await open_headers(given, DownloadOptions(cache=False))
        for source in sources:
            stack.callback(source.close)
        weights = (await open_container(sources)).files
        for source in weights:
            stack.callback(source.close)
        others = [source for source in sources if source not in weights]
        vocabulary = await find_vocabulary(others)
        companions = [
            source
            for source in others
            if source is vocabulary or source.name.lower() in CONFIG_NAMES
        ]
        return weights + companions


async def files_of_adapter(given: Path) -> list[Source]:
    """The adapter with its config or PiSSA's second file, which may only lie beside it."""
    adapter = await open_adapter(given)
    adapter.close()
    return adapter.files


async def download_by_name(name: str) -> FileSource:
    """A catalogue model's copy in the download cache, which is made if need be."""
    line = ProgressLine()
    try:
        (source,) = await open_sources(name, DownloadOptions(progress=line.show))
    finally:
        line.clear()
    source.close()
    if isinstance(source, UrlSource) and isinstance(source.contents, FileSource):
        return source.contents
    raise FileError(
        f"{name} could not be stored. Name another folder in RWKV_WEB_CACHE.",
        reason="storage-refused",
    )


def urls_of(sources: list[Source]) -> list[str]:
    """The addresses of those that lie on a server, each once."""
    urls = [source.address.url for source in sources if isinstance(source, UrlSource)]
    return list(dict.fromkeys(urls))
