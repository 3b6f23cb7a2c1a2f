"""Which files make the model that a site publishes, and whether a page could load them."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from rwkv_web.checkpoint import open_checkpoint
from rwkv_web.checkpoint.adapters import open_adapter
from rwkv_web.checkpoint.adapters.files import unmerged_adapter
from rwkv_web.checkpoint.companions import find_vocabulary
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.engine import STARTER
from rwkv_web.errors import FileError
from rwkv_web.formats import open_container
from rwkv_web.loaded.variant import Variant
from rwkv_web.models.model import build_model
from rwkv_web.notices import warn_of
from rwkv_web.sources import (
    DownloadOptions,
    FileSource,
    Source,
    open_headers,
    open_sources,
)
from rwkv_web.sources.remote import UrlSource
from rwkv_web.text.tokenizers import choose_tokenizer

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
        model = build_model(base)
        options = {"lora": arguments.lora, "state": arguments.state, "layout": arguments.layout}
        variant = await Variant().changed(base, model, options)
        stack.callback(variant.close)
        await variant.initial_state(base, model)
        # A vocabulary that the user names may be for the tokens that an adapter adds.
        checkpoint = base if arguments.tokenizer is None else variant.checkpoint(base)
        tokenizer = await choose_tokenizer(
            arguments.tokenizer, checkpoint.spec.vocab, base.vocabulary, base.vocabulary_file
        )
        warn_of(base.warnings + tokenizer.warnings + variant.warnings)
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
