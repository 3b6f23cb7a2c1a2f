"""The formats pth and safetensors: BlinkDL's names and shapes, in either container."""

from rwkv_web.checkpoint.defaults import defaults_metadata, read_defaults
from rwkv_web.checkpoint.dialects import blinkdl
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import (
    alpha_tensor,
    chosen_type,
    copy_extras,
    in_output_type,
    safetensors_metadata,
    warn_of_extras,
)
from rwkv_web.formats.writers.safetensors import write_safetensors
from rwkv_web.formats.writers.torch import can_hold, write_torch


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    tensors = in_output_type(contents, contents.tensors, options)
    if contents.checkpoint:
        tensors = blinkdl.with_unit_axes(tensors, contents.version)
    tensors |= alpha_tensor(contents)

    if options.to == "pth":
        extras = copy_extras(contents, chosen_type(options), can_hold)
        metadata = defaults_metadata(read_defaults(contents.metadata))
        output = Output.of_tensors(name, write_torch, tensors | extras, metadata=metadata)
        return ConversionPlan("pth", [output], warn_of_extras(contents.extras, extras))

    extras = copy_extras(contents, chosen_type(options))
    metadata = safetensors_metadata(contents, blinkdl.DIALECT)
    output = Output.of_tensors(name, write_safetensors, tensors | extras, metadata=metadata)
    return ConversionPlan("safetensors", [output], warn_of_extras(contents.extras, extras))
