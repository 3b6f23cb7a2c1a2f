"""The formats st and st-0.6.8: web-rwkv's file, as its current or its older converter writes it."""

from collections.abc import Mapping

from rwkv_web.checkpoint.dialects import blinkdl, web_rwkv
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import (
    alpha_tensor,
    copy_extras,
    safetensors_metadata,
    warn_of_extras,
)
from rwkv_web.errors import Message, Option
from rwkv_web.formats import Tensor
from rwkv_web.formats.dtypes import F16
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import write_safetensors

# For each format: the program that reads it, and the versions of RWKV that it cannot run.
_READERS = {
    "st": ("web-rwkv", ("5.0", "7a")),
    "st-0.6.8": ("web-rwkv 0.6.8", ("5.0", "7", "7a")),
}


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    assert options.to
    is_current = options.to == "st"
    tensors = {key: encoded(tensor, F16, key) for key, tensor in contents.tensors.items()}
    if contents.checkpoint:
        tensors = blinkdl.with_unit_axes(tensors, contents.version)
    if is_current and contents.version in ("5", "5.1"):
        tensors = _repeat_per_channel(tensors)

    # RWKV-5.0's `time_first` is the bonus's logarithm, so it keeps its name, as RWKV-4's does.
    naming_version = "4" if contents.version == "5.0" else contents.version
    dialect = web_rwkv.dialect(naming_version, web_rwkv.CURRENT if is_current else web_rwkv.OLD)
    stored = _rename_lora_factors(dialect.to_stored(tensors), is_current)
    extras = copy_extras(contents, F16)
    stored |= extras | alpha_tensor(contents)

    metadata = safetensors_metadata(contents, dialect)
    output = Output.of_tensors(name, write_safetensors, stored, metadata=metadata)
    warnings = _warn_of_limits(contents, options.to) + warn_of_extras(contents.extras, extras)
    return ConversionPlan(options.to, [output], warnings)


def _repeat_per_channel(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Repeat RWKV-5.1's decay and bonus from [H] to [H, N], since web-rwkv runs it as 5.2."""
    result = dict(tensors)
    widths = [
        tensor.size for name, tensor in tensors.items() if ".time_mix_" in name or ".ln1." in name
    ]
    if not widths:  # an adapter that holds no vector to tell the model's width by
        return result
    for name, tensor in tensors.items():
        if name.endswith((".time_decay", ".time_faaaa")) and tensor.ndim == 1:
            heads = tensor.size
            result[name] = tensor.strided(0, (heads, widths[0] // heads), (1, 0))
    return result


def _rename_lora_factors(tensors: Mapping[str, Tensor], is_current: bool) -> dict[str, Tensor]:
    """Give a LoRA's A and B web-rwkv's names. Its current layout also transposes A."""
    renamed = {}
    for name, tensor in tensors.items():
        module, _, last_part = name.rpartition(".")
        if last_part == "lora_A":
            renamed[f"{module}.lora.0"] = tensor.T if is_current else tensor
        elif last_part == "lora_B":
            renamed[f"{module}.lora.1"] = tensor
        else:
            renamed[name] = tensor
    return renamed


def _warn_of_limits(contents: Contents, to: str) -> list[str]:
    """Warnings of what web-rwkv will not make of the file by itself."""
    reader, unsupported_versions = _READERS[to]
    warnings: list[str] = []
    if contents.alpha is not None:
        warnings.append(f"{reader} does not read alpha from a file: give it {contents.alpha:g}.")
    if contents.checkpoint is None:
        return warnings

    if contents.version in unsupported_versions:
        warnings.append(f"{reader} cannot run RWKV-{contents.version}. rwkv-web can.")
    head_rows = contents.tensors["head.weight"].shape[0]
    vocab = contents.checkpoint.spec.vocab
    if head_rows != vocab:
        warnings.append(
            Message(
                f"The head has {head_rows:,} rows for a vocabulary of {vocab:,}. If the program "
                "that runs this file needs them equal, pad the head with ",
                Option("pad_head"),
                ".",
            )
        )
    return warnings
