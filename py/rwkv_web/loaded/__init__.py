"""A loaded model as one value: how it is loaded, changed, described and saved."""

from rwkv_web.loaded.model import LoadedModel

__all__ = ["LoadedModel"]
