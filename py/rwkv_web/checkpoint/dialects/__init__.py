"""Naming dialects: how each family of tools names and lays out the canonical tensors."""

from rwkv_web.checkpoint.dialects import (
    blinkdl,
    fla,
    llamacpp,
    rwkv_rs,
    rwkvcpp,
    transformers,
    web_rwkv,
)
from rwkv_web.checkpoint.dialects.dialect import Dialect
from rwkv_web.checkpoint.dialects.layouts import LAYOUT_KEY, LAYOUTS
from rwkv_web.checkpoint.spec import family_of
from rwkv_web.formats.container import Container
from rwkv_web.formats.limits import damaged

__all__ = ["LAYOUTS", "LAYOUT_KEY", "Dialect", "detect"]


def detect(container: Container, layout: str | None = None) -> Dialect:
    """The dialect of a model whose names are unwrapped. `layout` is the option."""
    names = container.tensors.keys()
    if container.format == "gguf":
        return _gguf_dialect(container)
    if container.format == "rwkv.cpp":
        return rwkvcpp.dialect(family_of(names))
    if rwkv_rs.matches(names):
        return rwkv_rs.dialect()
    if any(name.startswith("model.layers.") for name in names):
        return fla.dialect(fla.version_of(names))
    if any(name.startswith("rwkv.blocks.") for name in names):
        return transformers.dialect()
    if container.format != "safetensors":
        return blinkdl.DIALECT

    stated = container.metadata.get(LAYOUT_KEY)
    if stated in (web_rwkv.CURRENT, web_rwkv.OLD):
        return web_rwkv.dialect(family_of(names), stated)
    if stated == blinkdl.DIALECT.name:
        return blinkdl.DIALECT
    return web_rwkv.detect(container, layout) or blinkdl.DIALECT


def _gguf_dialect(container: Container) -> Dialect:
    architecture = container.fields["general.architecture"]
    key = f"{architecture}.wkv.head_size"
    head_size = container.fields.get(key)
    if not isinstance(head_size, int) or head_size <= 0:
        raise damaged(container.files[0], f"it lacks the key {key}")
    return llamacpp.dialect(llamacpp.ARCHITECTURES[architecture], head_size)
