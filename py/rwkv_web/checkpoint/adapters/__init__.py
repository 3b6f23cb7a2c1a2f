"""LoRA adapters and their relatives: from a trainer's file to edits of a checkpoint's tensors.

`files` opens an adapter and `changes` sorts its tensors, with no base model. `terms` fits them to a
base under canonical names. `stack` scales and orders several adapters' terms into edits.
"""

from rwkv_web.checkpoint.adapters.files import Adapter, open_adapter
from rwkv_web.checkpoint.adapters.stack import LoraInfo, Stack, open_stack
from rwkv_web.checkpoint.adapters.terms import Term, terms_of

__all__ = ["Adapter", "LoraInfo", "Stack", "Term", "open_adapter", "open_stack", "terms_of"]
