"""What every container opens as."""

from dataclasses import dataclass, field
from typing import Any

from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source


@dataclass
class Container:
    """Lazy tensors under the names that the file gives them."""

    format: str  # "torch", "torch-legacy", "safetensors", "gguf", "rwkv.cpp" or "rwkv7.c"
    files: list[Source]  # those that hold the tensors
    tensors: dict[str, Tensor]
    metadata: dict[str, str] = field(default_factory=dict)  # safetensors' __metadata__
    fields: dict[str, Any] = field(default_factory=dict)  # other values in the header

    @property
    def name(self) -> str:
        return self.files[0].name
