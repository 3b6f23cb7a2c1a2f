"""LoRA adapters: from a trainer's file to edits of a checkpoint's tensors."""

from rwkv_web.checkpoint.adapters.files import Adapter, open_adapter
from rwkv_web.checkpoint.adapters.stack import LoraInfo, Stack, open_stack
from rwkv_web.checkpoint.adapters.terms import Term, terms_of

__all__ = ["Adapter", "LoraInfo", "Stack", "Term", "open_adapter", "open_stack", "terms_of"]
