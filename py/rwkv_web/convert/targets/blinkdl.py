"""BlinkDL's names and shapes, in a `.pth` or a safetensors file."""

from rwkv_web.checkpoint.dialects import blinkdl
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output
from rwkv_web.convert.targets.common import chosen_type, copied_extras, metadata_for, typed
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.formats.writers.torch import can_hold, write_torch


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    tensors = typed(contents, contents.tensors, options)
    if contents.checkpoint:
        tensors = blinkdl.with_unit_axes(tensors, contents.version)
    if options.to == "pth":
        tensors |= copied_extras(contents, chosen_type(options), can_hold)
        return [Output.of_tensors(name, write_torch, tensors)]
    tensors |= copied_extras(contents, chosen_type(options))
    metadata = metadata_for(contents, blinkdl.DIALECT)
    return [Output.of_tensors(name, write_safetensors, tensors, metadata=metadata)]
