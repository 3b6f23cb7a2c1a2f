"""The checks and steps that several formats have in common."""

from collections.abc import Callable, Mapping, Sequence

from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.dialects import LAYOUT_KEY, Dialect
from rwkv_web.checkpoint.spec import STATE_PARTS, UNUSED
from rwkv_web.convert.contents import Contents, exact_type
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.errors import OptionError
from rwkv_web.formats import DType, Tensor
from rwkv_web.formats.dtypes import BY_NAME, PLAIN
from rwkv_web.formats.encoding import encoded
from rwkv_web.notices import some_of
from rwkv_web.text.tokenizers import (
    ByteTokenizer,
    LongestMatchTokenizer,
    Tokenizer,
    choose_tokenizer,
)


def whole_model(contents: Contents, to: object) -> Checkpoint:
    if contents.checkpoint is None:
        kind = "a LoRA adapter" if contents.kind == "adapter" else "a tuned state"
        raise OptionError(
            f"{contents.name} is {kind}, and the format {to} holds whole models. Merge it into "
            "its model, or convert it to st, pth or safetensors."
        )
    return contents.checkpoint


def plain_model(
    contents: Contents, to: object, versions: Sequence[str]
) -> tuple[Checkpoint, dict[str, Tensor]]:
    """For a format that has a place for each of a model's tensors and for no other."""
    model = whole_model(contents, to)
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
    if (rows := contents.tensors["head.weight"].shape[0]) != model.spec.vocab:
        raise OptionError(
            f"In {contents.name}, head.weight has {rows:,} rows and emb.weight has "
            f"{model.spec.vocab:,}, and the format {to} needs them equal. Pad the head with "
            "`pad_head`."
        )
    leave_out(contents, list(contents.extras))
    return model, {name: t for name, t in contents.tensors.items() if name not in UNUSED}


def leave_out(contents: Contents, names: Sequence[str]) -> None:
    if names:
        contents.warnings.append(f"Unknown tensors, which are left out: {some_of(names)}.")


def copied_extras(
    contents: Contents, dtype: DType | None, can_hold: Callable[[DType], bool] = lambda _: True
) -> dict[str, Tensor]:
    """Tensors that belong to no model, under their own names. Only weights change their type."""
    extras = {}
    for name, tensor in contents.extras.items():
        if tensor.dtype.decoder and (dtype or tensor.dtype.name not in PLAIN):
            extras[name] = encoded(tensor, dtype or exact_type(tensor), name)
        elif tensor.dtype.name in PLAIN and can_hold(tensor.dtype):
            extras[name] = tensor
    if extras:
        contents.warnings.append(f"Unknown tensors, which are copied: {some_of(extras)}.")
    leave_out(contents, [name for name in contents.extras if name not in extras])
    return extras


def chosen_type(options: ConvertOptions) -> DType | None:
    return BY_NAME[options.dtype.upper()] if options.dtype else None


def typed(
    contents: Contents, tensors: Mapping[str, Tensor], options: ConvertOptions
) -> dict[str, Tensor]:
    """Canonical tensors in the type that was asked for, or else each in its own."""
    dtype = chosen_type(options)
    return {n: encoded(t, dtype or contents.natural_type(n), n) for n, t in tensors.items()}


def metadata_for(contents: Contents, dialect: Dialect | None) -> dict[str, str]:
    """Names and shapes cannot always tell a `.st` from a plain copy, so the file says which."""
    carried = contents.checkpoint.metadata if contents.checkpoint else {}
    return carried | {"format": "pt"} | ({LAYOUT_KEY: dialect.name} if dialect else {})


async def longest_match_tokenizer(model: Checkpoint, options: ConvertOptions) -> Tokenizer:
    tokenizer = await choose_tokenizer(
        options.tokenizer, model.spec.vocab, model.vocabulary, model.vocabulary_file
    )
    if not isinstance(tokenizer, ByteTokenizer | LongestMatchTokenizer):
        raise OptionError(
            f"{tokenizer.name} is a BPE tokenizer, and the format {options.to} holds an RWKV "
            "model's vocabulary only if it is of the World kind. Choose another format."
        )
    return tokenizer
