"""The choice of a model's tokenizer, and the check that the two fit.

The readers of vocabulary files are imported on first use, since imports are slow in a browser.
"""

from collections.abc import Sequence
from typing import Any

from rwkv_web.errors import FileError, Message, Option, OptionError
from rwkv_web.formats.sniff import sniff
from rwkv_web.sources import DownloadOptions, Source, open_sources
from rwkv_web.text.tokenizers.base import ByteTokenizer, Tokenizer
from rwkv_web.text.tokenizers.world import WORLD_IDS, world_tokenizer

MAX_FILE_BYTES = 64 * 2**20

_PILE_IDS = 50277
_MAX_PADDING = 1024  # trainers round a vocabulary up; a model with more rows has another one
_TOKENIZER = Option("tokenizer")


async def choose_tokenizer(
    choice: Any,
    rows: int,
    embedded: Sequence[bytes] | None = None,
    beside: Source | None = None,
    downloads: DownloadOptions | None = None,
) -> Tokenizer:
    """The tokenizer for a model whose embedding has `rows` rows.

    `choice` is "world", "bytes" or a vocabulary file. With None, the order is the vocabulary
    `embedded` in the checkpoint, the file found `beside` it, and then what `rows` suggests.
    """
    if choice is not None:
        tokenizer = await _chosen(choice, rows, downloads)
    elif embedded:
        from rwkv_web.text.tokenizers.files import from_token_bytes

        tokenizer = from_token_bytes("embedded", embedded)
    elif beside is not None:
        tokenizer = await _read_companion(beside)
    else:
        tokenizer = _suggested_by(rows)
    _check_fit(tokenizer, rows)
    return tokenizer


async def _chosen(choice: Any, rows: int, downloads: DownloadOptions | None) -> Tokenizer:
    name = choice.strip().lower() if isinstance(choice, str) else None
    if name == "world":
        return world_tokenizer()
    if name == "bytes":
        return ByteTokenizer(min(rows, 256))
    sources = await open_sources(choice, downloads)
    try:
        if len(sources) != 1:
            raise OptionError(
                _TOKENIZER,
                f' is "world", "bytes" or one vocabulary file, not {len(sources)} files.',
            )
        return await _read(sources[0])
    finally:
        for source in sources:
            source.close()


async def _read_companion(source: Source) -> Tokenizer:
    """Read the vocabulary that came with the weights.

    A sound file that is not supported raises OptionError, as a misfit does, so that the model
    still loads, without a tokenizer.
    """
    from rwkv_web.text.tokenizers.huggingface.components import UnsupportedTokenizerError

    try:
        return await _read(source)
    except FileError as error:
        if isinstance(error.__cause__, UnsupportedTokenizerError):
            raise OptionError(error.message, reason=error.reason, **error.details) from None
        raise


async def _read(source: Source) -> Tokenizer:
    from rwkv_web.text.tokenizers.files import read_vocabulary

    name = source.name
    if source.size > MAX_FILE_BYTES:
        raise FileError(
            f"{name} has {source.size:,} bytes, and a vocabulary may have "
            f"{MAX_FILE_BYTES:,}. Check that this is the vocabulary and not the weights.",
            reason="too-long",
            size=source.size,
            limit=MAX_FILE_BYTES,
            unit="bytes",
        )
    match await sniff(source):
        case "lfs":
            message = f"{name} is a git-lfs pointer, not the vocabulary. Run `git lfs pull`."
            raise FileError(message, reason="lfs-pointer", file=name)
        case "html":
            message = f"{name} is an HTML page, not the vocabulary. Use the link to the raw file."
            raise FileError(message, reason="web-page", file=name)
    return read_vocabulary(name, bytes(await source.read(0, source.size)))


def _suggested_by(rows: int) -> Tokenizer:
    """The tokenizer for a model that comes with none."""
    if rows <= 256:
        tokenizer = ByteTokenizer(rows)
        if rows < 256:
            warning = Message(
                f"This model has a vocabulary of {rows} and comes with no vocabulary file, so its "
                "ids are read as bytes. If it was trained on a vocabulary of its own, give that "
                "file as ",
                _TOKENIZER,
                ".",
            )
            tokenizer.warnings.append(warning)
        return tokenizer
    if _pads_to(WORLD_IDS, rows):
        return world_tokenizer()
    raise OptionError(
        f"This model has a vocabulary of {rows:,}, which is neither the World tokenizer's 65,536 "
        "nor the 256 of bytes. ",
        _advice(rows),
        reason="vocabulary-needed",
        rows=rows,
    )


def _check_fit(tokenizer: Tokenizer, rows: int) -> None:
    ids = len(tokenizer.token_bytes)
    is_world = tokenizer.name == "world"
    # Speech and vision models append rows of their own to the World vocabulary.
    if _pads_to(ids, rows) or (is_world and rows >= ids):
        return
    size = f"{ids:,} ids, padded to 65,536" if is_world else f"{ids:,} ids"
    raise OptionError(
        f"The {tokenizer.name} tokenizer has {size}, but this model has a vocabulary of {rows:,}. ",
        _advice(rows),
        reason="vocabulary-mismatch",
        tokens=ids,
        rows=rows,
    )


def _pads_to(ids: int, rows: int) -> bool:
    """Whether a trainer may have rounded a vocabulary of `ids` up to `rows`."""
    return ids <= rows <= ids + _MAX_PADDING


def _advice(rows: int) -> Message:
    if _pads_to(WORLD_IDS, rows):
        advice = 'Give "world" as '
    elif _pads_to(_PILE_IDS, rows):
        advice = "It looks like a Pile model: give GPT-NeoX-20B's tokenizer.json as "
    else:
        advice = "Give the vocabulary file that it was trained with as "
    return Message(advice, _TOKENIZER, ".")
