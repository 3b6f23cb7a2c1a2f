"""Naming dialects: how each family of tools names and lays out the canonical tensors."""

from rwkv_web.checkpoint.dialects import blinkdl, fla, llamacpp, rwkvcpp, transformers, web_rwkv
from rwkv_web.checkpoint.dialects.dialect import Dialect
from rwkv_web.checkpoint.spec import family_of
from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import damaged

__all__ = ["LAYOUTS", "LAYOUT_KEY", "Dialect", "detect"]

LAYOUTS = ("canonical", "web-rwkv")
LAYOUT_KEY = "rwkv_web.layout"  # in the metadata of what the converter writes: the dialect's name


def detect(container: Container, layout: str | None = None) -> Dialect:
    """The dialect of a container whose names are free of trainers' prefixes.

    Some `.st` files look just like plain copies. `layout` decides then, or else the file's name.
    """
    names = container.tensors.keys()
    if container.format == "gguf":
        architecture = container.fields["general.architecture"]
        head_size = container.fields.get(f"{architecture}.wkv.head_size")
        if not isinstance(head_size, int) or head_size <= 0:
            raise damaged(container.files[0], f"it lacks the key {architecture}.wkv.head_size")
        return llamacpp.dialect(llamacpp.ARCHITECTURES[architecture], head_size)
    if container.format == "rwkv.cpp":
        return rwkvcpp.dialect(family_of(names))
    if any(name.startswith("model.layers.") for name in names):
        return fla.dialect("6" if any(".attn.x_proj." in name for name in names) else "7")
    if any(name.startswith("rwkv.blocks.") for name in names):
        return transformers.dialect()
    if (stated := container.metadata.get(LAYOUT_KEY)) in (web_rwkv.CURRENT, web_rwkv.OLD):
        return web_rwkv.dialect(family_of(names), stated)
    if container.format == "safetensors" and stated != blinkdl.DIALECT.name:
        presumed = layout == "web-rwkv" if layout else container.name.lower().endswith(".st")
        return web_rwkv.detect(container.tensors, presumed) or blinkdl.DIALECT
    return blinkdl.DIALECT
