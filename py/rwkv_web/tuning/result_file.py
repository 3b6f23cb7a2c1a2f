"""A run's result as the `.pth` file that RWKV-PEFT would have saved."""

from collections.abc import Mapping

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint.defaults import defaults_metadata
from rwkv_web.checkpoint.kinds import ALPHA
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.torch import write_torch
from rwkv_web.sources.sinks import MemorySink


async def write_result_file(
    arrays: Mapping[str, Floats], alpha: float | None, chat_format: Mapping[str, str]
) -> bytes:
    """A LoRA with its `alpha`, or a state, which has no other key since RWKV-Runner counts them.

    The chat format that it was trained in goes into the metadata, so that chats will use it too.
    """
    tensors = {name: Tensor.of(array) for name, array in arrays.items()}
    if alpha is not None:
        tensors[ALPHA] = Tensor.of(np.array([alpha], np.float32))
    sink = MemorySink()
    await write_torch(sink, tensors, defaults_metadata(chat_format))
    return bytes(sink.data)
