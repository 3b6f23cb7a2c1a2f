"""The LoRAs that the page has loaded. It holds a plain object for each, with a random id."""

import os
from typing import Any
from weakref import WeakValueDictionary

from rwkv_web.bridge.values import fields_of
from rwkv_web.loaded.lora import Lora

_BY_ID: WeakValueDictionary[str, Lora] = WeakValueDictionary()  # their engines keep them alive


def handle_of(lora: Lora, id: str | None = None) -> dict[str, Any]:
    """The client's `LoadedLora`. A LoRA that is loaded again after a failover keeps its `id`."""
    id = id or os.urandom(8).hex()
    _BY_ID[id] = lora
    fields = fields_of(lora)
    fields["bytes"] = fields.pop("nbytes")
    return {"id": id, **fields}


def is_handle(option: Any) -> bool:
    return isinstance(option, dict) and isinstance(option.get("id"), str)


def lora_of(option: Any) -> Any:
    """The LoRA that a handle stands for. Anything else comes back for the engine to refuse."""
    if is_handle(option):
        return _BY_ID.get(option["id"], option)
    return option
