"""A run's result as the `.pth` that RWKV-PEFT would have saved."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint.marks import ALPHA
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.torch import write_torch
from rwkv_web.sources.sinks import MemorySink


class Trained(Protocol):
    @property
    def tensors(self) -> Mapping[str, Floats]: ...

    @property
    def alpha(self) -> float | None: ...


def result_tensors(run: Trained) -> dict[str, Tensor]:
    """A state has nothing beside its matrices, since RWKV-Runner counts the keys."""
    alpha = {} if run.alpha is None else {ALPHA: np.array([run.alpha], np.float32)}
    return {name: Tensor.of(array) for name, array in {**run.tensors, **alpha}.items()}


def result_file(run: Trained) -> bytes:
    sink = MemorySink()
    # From memory to memory nothing waits, so the first step of the coroutine is its last.
    next(write_torch(sink, result_tensors(run)).__await__(), None)
    return bytes(sink.data)
