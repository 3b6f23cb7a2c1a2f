"""web-rwkv's `.st`, as its current converter or that of 0.6.8 writes it."""

from collections.abc import Mapping

from rwkv_web.checkpoint.dialects import blinkdl, web_rwkv
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output
from rwkv_web.convert.targets.common import copied_extras, metadata_for
from rwkv_web.formats import Tensor
from rwkv_web.formats.dtypes import F16
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.writers.safetensors import write_safetensors

_FACTORS = {"lora_A": "lora.0", "lora_B": "lora.1"}


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    current, version = options.to == "st", contents.version
    tensors = {key: encoded(tensor, F16, key) for key, tensor in contents.tensors.items()}
    if contents.checkpoint:
        tensors = blinkdl.with_unit_axes(tensors, version)
        _warn_of_limits(contents, current, contents.checkpoint.spec.vocab)
    if current and version in ("5", "5.1"):
        tensors = _per_channel(tensors)

    if version == "5.0":  # there `time_first` means the bonus's logarithm, so no name changes
        version = "4"
    dialect = web_rwkv.dialect(version, web_rwkv.CURRENT if current else web_rwkv.OLD)
    stored = {}
    for key, tensor in dialect.to_stored(tensors).items():
        module, _, last = key.rpartition(".")
        if last in _FACTORS:
            key = f"{module}.{_FACTORS[last]}"
        stored[key] = tensor.T if current and last == "lora_A" else tensor
    stored |= copied_extras(contents, F16)
    metadata = metadata_for(contents, dialect)
    return [Output.of_tensors(name, write_safetensors, stored, metadata=metadata)]


def _per_channel(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """RWKV-5.1's decay and bonus, repeated from [H] to [H, N]: web-rwkv runs it as 5.2."""
    widths = [t.size for name, t in tensors.items() if ".time_mix_" in name or ".ln1." in name]
    result = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith((".time_decay", ".time_faaaa")) and tensor.ndim == 1 and widths:
            result[name] = tensor.strided(0, (tensor.size, widths[0] // tensor.size), (1, 0))
    return result


def _warn_of_limits(contents: Contents, current: bool, vocab: int) -> None:
    if contents.version in (("5.0", "7a") if current else ("5.0", "7", "7a")):
        reader = "web-rwkv" if current else "web-rwkv 0.6.8"
        contents.warnings.append(f"{reader} cannot run RWKV-{contents.version}. rwkv-web can.")
    if (rows := contents.tensors["head.weight"].shape[0]) != vocab:
        contents.warnings.append(
            f"The head has {rows:,} rows for a vocabulary of {vocab:,}. If the program that runs "
            "this file needs them equal, pad the head with `pad_head`."
        )
