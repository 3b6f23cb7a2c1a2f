"""What adapters do to a tensor: a list of edits, applied in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeGuard

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.formats.tensor import Tensor

MAX_FACTOR = 1e6


@dataclass(frozen=True)
class Blend:
    """W ← keep × W + scale × tensor. A replacement keeps 0 and scales by 1."""

    tensor: Tensor  # of W's canonical shape
    keep: float
    scale: float


@dataclass(frozen=True)
class LowRank:
    """W ← W + scale × up · down, for a W of two axes in its canonical orientation."""

    up: Tensor  # [W's rows, rank]
    down: Tensor  # [rank, W's columns]
    scale: float


# Two edits are equal when they hold the very same tensors and the same factors. That is how a
# back end tells which of its matrices a change of adapters leaves alone.
Edit = Blend | LowRank
Edits = Mapping[str, tuple[Edit, ...]]  # by canonical name


def is_factor(value: Any) -> TypeGuard[float]:
    """Whether the value can be an alpha or a strength: a number within ±MAX_FACTOR."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) <= MAX_FACTOR)


def edited(base: Tensor, edits: Sequence[Edit]) -> Tensor:
    """`base` with its edits applied in NumPy, as it is read."""
    if not edits:
        return base

    async def compute_rows(start: int, stop: int) -> Floats:
        values = await base.floats(start, stop)
        for edit in edits:
            if isinstance(edit, Blend):
                values *= edit.keep
                change = await edit.tensor.floats(start, stop)
            else:
                change = await edit.up.floats(start, stop) @ await edit.down.floats()
            values += np.float32(edit.scale) * change
        return values

    return Tensor.computed(base.shape, compute_rows)
