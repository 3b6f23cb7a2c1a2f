"""File formats, as lazy maps from name to tensor. What the tensors mean is not known here.

`open_container` detects the format (`sniff`), joins shards (`folders`) and calls one of `readers`.
A `Tensor` reads its rows on demand, and its `DType` decodes them. `writers` go the other way.
"""

from rwkv_web.formats.container import Container
from rwkv_web.formats.dtypes import DType
from rwkv_web.formats.folders import open_container
from rwkv_web.formats.tensor import Tensor

__all__ = ["Container", "DType", "Tensor", "open_container"]
