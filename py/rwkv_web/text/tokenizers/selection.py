"""Which tokenizer a model gets, and whether it fits."""

from collections.abc import Sequence
from typing import Any

from rwkv_web.errors import FileError, OptionError
from rwkv_web.sources import DownloadOptions, Source, open_sources
from rwkv_web.text.tokenizers.base import ByteTokenizer, Tokenizer, world_tokenizer
from rwkv_web.text.tokenizers.huggingface.components import UnsupportedTokenizerError

_WORLD_IDS = 65530
_PILE_IDS = 50277
_MAX_PADDING = 1024  # trainers round a vocabulary up; a model with more rows has another one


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
    if choice is None and embedded:
        from rwkv_web.text.tokenizers.files import from_token_bytes

        tokenizer = from_token_bytes("embedded", embedded)
    elif choice is None and beside is not None:
        tokenizer = await _read_found(beside)
    elif choice is None:
        tokenizer = _suggested_by(rows)
    else:
        tokenizer = await _named(choice, rows, downloads)
    _check_fit(tokenizer, rows)
    return tokenizer


async def _named(choice: Any, rows: int, downloads: DownloadOptions | None) -> Tokenizer:
    name = choice.strip().lower() if isinstance(choice, str) else None
    if name == "world":
        return world_tokenizer()
    if name == "bytes":
        return ByteTokenizer(min(rows, 256))
    sources = await open_sources(choice, downloads)
    try:
        if len(sources) != 1:
            raise OptionError(
                f'tokenizer is "world", "bytes" or one vocabulary file, not {len(sources)} files.'
            )
        return await _read(sources[0])
    finally:
        for source in sources:
            source.close()


async def _read_found(source: Source) -> Tokenizer:
    """A sound file of a kind that we lack leaves the model with no tokenizer, like a misfit."""
    try:
        return await _read(source)
    except FileError as error:
        if isinstance(error.__cause__, UnsupportedTokenizerError):
            raise OptionError(str(error)) from None
        raise


async def _read(source: Source) -> Tokenizer:
    from rwkv_web.text.tokenizers.files import MAX_FILE_BYTES, read_vocabulary

    if source.size > MAX_FILE_BYTES:
        raise FileError(
            f"{source.name} has {source.size:,} bytes, and a vocabulary may have "
            f"{MAX_FILE_BYTES:,}. Check that this is the vocabulary and not the weights."
        )
    return read_vocabulary(source.name, bytes(await source.read(0, source.size)))


def _suggested_by(rows: int) -> Tokenizer:
    if rows <= 256:
        tokenizer = ByteTokenizer(rows)
        if rows < 256:
            tokenizer.warnings.append(
                f"This model has a vocabulary of {rows} and comes with no vocabulary file, so its "
                "ids are read as bytes. If it was trained on a vocabulary of its own, give that "
                "file as `tokenizer`."
            )
        return tokenizer
    if 0 <= rows - _WORLD_IDS <= _MAX_PADDING:
        return world_tokenizer()
    raise OptionError(
        f"This model has a vocabulary of {rows:,}, which is neither the World tokenizer's 65,536 "
        f"nor the 256 of bytes. {_advice(rows)}"
    )


def _check_fit(tokenizer: Tokenizer, rows: int) -> None:
    ids = len(tokenizer.token_bytes)
    is_world = tokenizer.name == "world"
    # Speech and vision models append rows of their own to the World vocabulary.
    if ids <= rows and (is_world or rows - ids <= _MAX_PADDING):
        return
    size = f"{ids:,} ids, padded to 65,536" if is_world else f"{ids:,} ids"
    raise OptionError(
        f"The {tokenizer.name} tokenizer has {size}, but this model has a vocabulary of "
        f"{rows:,}. {_advice(rows)}"
    )


def _advice(rows: int) -> str:
    if 0 <= rows - _WORLD_IDS <= _MAX_PADDING:
        return 'Give "world" as `tokenizer`.'
    if 0 <= rows - _PILE_IDS <= _MAX_PADDING:
        return "It looks like a Pile model: give GPT-NeoX-20B's tokenizer.json as `tokenizer`."
    return "Give the vocabulary file that it was trained with as `tokenizer`."
