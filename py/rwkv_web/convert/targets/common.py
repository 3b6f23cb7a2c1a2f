"""The checks and steps that several formats have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import LAYOUT_KEY, Dialect
from rwkv_web.checkpoint.kinds import ALPHA
from rwkv_web.checkpoint.spec import STATE_PARTS, UNUSED
from rwkv_web.convert.contents import Contents, lossless_type
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.errors import Option, OptionError
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import SCALAR_TYPES, WEIGHT_TYPES
from rwkv_web.formats.encoding import encoded
from rwkv_web.notices import some_of
from rwkv_web.text.tokenizers import (
    ByteTokenizer,
    LongestMatchTokenizer,
    Tokenizer,
    choose_tokenizer,
)


def require_model(contents: Contents, to: str) -> Checkpoint:
    """The checkpoint, for a format that cannot hold an adapter or a state by itself."""
    if contents.checkpoint is None:
        kind = "a LoRA adapter" if contents.kind == "adapter" else "a tuned state"
        raise OptionError(
            f"{contents.name} is {kind}, and the format {to} holds whole models. Merge it into "
            "its model, or convert it to st, pth or safetensors."
        )
    return contents.checkpoint


def require_plain_model(contents: Contents, to: str, versions: Sequence[str]) -> Checkpoint:
    """The checkpoint, for a format that holds only some versions, no state and no short head."""
    model = require_model(contents, to)
    if contents.version not in versions:
        raise OptionError(
            f"{contents.name} is RWKV-{contents.version}, and the format {to} holds only "
            f"RWKV-{' and '.join(versions)}. Choose pth or safetensors, which hold every version."
        )
    if any(name.endswith(STATE_PARTS) for name in contents.tensors):
        raise OptionError(
            f"The format {to} has no place for a tuned state (time_state, ts_state). Convert the "
            "model without its state, or choose st, pth, safetensors or saved."
        )
    head_rows = contents.tensors["head.weight"].shape[0]
    if head_rows != model.spec.vocab:
        raise OptionError(
            f"In {contents.name}, head.weight has {head_rows:,} rows and emb.weight has "
            f"{model.spec.vocab:,}, and the format {to} needs them equal. Pad the head with ",
            Option("pad_head"),
            ".",
        )
    return model


def used_tensors(contents: Contents) -> dict[str, Tensor]:
    """The model's tensors, less those that no forward pass reads."""
    return {name: tensor for name, tensor in contents.tensors.items() if name not in UNUSED}


def chosen_type(options: ConvertOptions) -> DType | None:
    """The element type that the user asked for, if any."""
    return WEIGHT_TYPES[options.dtype.upper()] if options.dtype else None


def in_output_type(
    contents: Contents, tensors: Mapping[str, Tensor], options: ConvertOptions
) -> dict[str, Tensor]:
    """Canonical tensors in the type that was asked for, or else each in its default type."""
    dtype = chosen_type(options)
    return {
        name: encoded(tensor, dtype or contents.default_type(name), name)
        for name, tensor in tensors.items()
    }


def copy_extras(
    contents: Contents, dtype: DType | None, can_hold: Callable[[DType], bool] = lambda _: True
) -> dict[str, Tensor]:
    """The tensors that belong to no RWKV, where the format can hold them.

    Floats are converted to `dtype`, if there is one. Integers keep their type.
    """
    copied = {}
    for name, tensor in contents.extras.items():
        is_quantised = tensor.dtype.name not in SCALAR_TYPES
        holds_floats = tensor.dtype.decoder is not None
        if holds_floats and (dtype or is_quantised):
            copied[name] = encoded(tensor, dtype or lossless_type(tensor), name)
        elif not is_quantised and can_hold(tensor.dtype):
            copied[name] = tensor
    return copied


def warn_of_extras(extras: Iterable[str], copied: Iterable[str] = ()) -> list[str]:
    """Warnings that name the tensors which belong to no RWKV, and say what became of them."""
    copied = list(copied)
    left_out = [name for name in extras if name not in copied]
    warnings = []
    if copied:
        warnings.append(f"Unknown tensors, which are copied: {some_of(copied)}.")
    if left_out:
        warnings.append(f"Unknown tensors, which are left out: {some_of(left_out)}.")
    return warnings


def alpha_tensor(contents: Contents) -> dict[str, Tensor]:
    """An adapter's alpha as a tensor, always f32. Empty where there is no alpha to store."""
    if contents.alpha is None:
        return {}
    return {ALPHA: Tensor.of(np.array([contents.alpha], np.float32))}


def safetensors_metadata(contents: Contents, dialect: Dialect | None) -> dict[str, str]:
    """The metadata of a safetensors output.

    It names the dialect, since names and shapes cannot always tell a `.st` from a plain copy.
    """
    metadata = contents.metadata | {"format": "pt"}
    if dialect:
        metadata[LAYOUT_KEY] = dialect.name
    return metadata


async def tokenizer_of(model: Checkpoint, choice: object = None) -> Tokenizer:
    """The tokenizer that loading this model with `choice` as `tokenizer` would give."""
    return await choose_tokenizer(choice, model.spec.vocab, model.vocabulary, model.vocabulary_file)


async def require_longest_match_tokenizer(model: Checkpoint, options: ConvertOptions) -> Tokenizer:
    """The model's tokenizer, for a format that stores a vocabulary as a plain list of tokens."""
    tokenizer = await tokenizer_of(model, options.tokenizer)
    if not isinstance(tokenizer, ByteTokenizer | LongestMatchTokenizer):
        raise OptionError(
            f"{tokenizer.name} is a BPE tokenizer, and the format {options.to} holds an RWKV "
            "model's vocabulary only if it is of the World kind. Choose another format."
        )
    return tokenizer
