"""From any container and naming dialect to one canonical set of lazy tensors."""

from rwkv_web.checkpoint.checkpoint import Checkpoint, checkpoint_of
from rwkv_web.checkpoint.opening import kind_of_files, open_checkpoint
from rwkv_web.checkpoint.spec import Spec

__all__ = ["Checkpoint", "Spec", "checkpoint_of", "kind_of_files", "open_checkpoint"]
