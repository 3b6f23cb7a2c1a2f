"""Containers: files as lazy maps from name to tensor. What the tensors mean is not known here."""

from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.files import open_container
from rwkv_web.formats.tensor import Tensor

__all__ = ["Container", "DType", "Tensor", "open_container"]
