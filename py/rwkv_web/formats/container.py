"""What every container opens as."""

import re
from dataclasses import dataclass, field
from typing import Any

from rwkv_web.formats.tensor import Tensor
from rwkv_web.sources import Source

OWN_METADATA_PREFIX = "rwkv_web."  # of the keys that rwkv-web writes

# In the name of a key or a file: what a trainer keeps to resume, which changes no result.
_BOOKKEEPING = re.compile(
    r"(?<![a-z])(opt|optim|optimi[sz]ers?|schedulers?|scaler|rng|random|callbacks|loops|steps?"
    r"|epochs?|loss(es)?|lr|metrics?|h(yper_)?param(eter)?s|args)(?![a-z])",
    re.IGNORECASE,
)
_IN_LAYER = re.compile(r"(blocks|layers)\.\d")


def is_bookkeeping(name: str) -> bool:
    """Nothing that a layer holds is, whatever it is called."""
    return bool(_BOOKKEEPING.search(name)) and not _IN_LAYER.search(name)


@dataclass
class Container:
    """Lazy tensors under the names that the file gives them."""

    format: str  # "torch", "torch-legacy", "safetensors", "gguf", "rwkv.cpp" or "rwkv7.c"
    files: list[Source]  # those that hold the tensors
    tensors: dict[str, Tensor]
    # safetensors' __metadata__, or what rwkv-web stored in a GGUF or PyTorch file in its place
    metadata: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # other values in the header
    elsewhere: list[str] = field(default_factory=list)  # a pickle's tensors outside its state dict

    @property
    def name(self) -> str:
        return self.files[0].name
