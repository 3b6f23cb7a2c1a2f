"""The result of opening a file of any format: its tensors and its header's other values."""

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
    """Whether a key or a file holds a trainer's own records, such as a step count or an optimiser.

    A tensor inside a layer never does, whatever it is called.
    """
    return _BOOKKEEPING.search(name) is not None and _IN_LAYER.search(name) is None


@dataclass
class Container:
    """Lazy tensors under the names that the file gives them."""

    format: str  # one of `sniff.CONTAINERS`
    files: list[Source]  # those that hold the tensors
    tensors: dict[str, Tensor]
    # safetensors' __metadata__, or what rwkv-web stored in a GGUF or PyTorch file in its place
    metadata: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # other values in the header
    elsewhere: list[str] = field(default_factory=list)  # a pickle's tensors outside its state dict

    @property
    def name(self) -> str:
        """The name of its first file, for messages."""
        return self.files[0].name
