"""Which requests' LoRAs are on the back end. models/multi_lora.py has the maths.

Only those in use are there, so a step costs no more for the others that are loaded.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Backend
from rwkv_web.models.hooks import Hook, with_hooks
from rwkv_web.models.model import Model
from rwkv_web.models.multi_lora import MASK, StackShape, with_stacked_loras
from rwkv_web.models.parameters import Matrix

# Spare room slows every step a little, and giving it up takes a compile. So it goes only once it
# has been spare for this many steps.
MAX_OVERSIZED_STEPS = 64


@dataclass(frozen=True, eq=False)
class Factors:
    """One LoRA's numbers, on the host."""

    # By matrix: down, [rank, columns], and up, [rows, rank], which includes the scale.
    pairs: Mapping[Matrix, tuple[Floats, Floats]]

    @cached_property
    def rank(self) -> int:
        """The highest of any pair."""
        return max((len(down) for down, _ in self.pairs.values()), default=0)

    @cached_property
    def matrices(self) -> frozenset[Matrix]:
        return frozenset(self.pairs)

    @property
    def nbytes(self) -> int:
        return sum(down.nbytes + up.nbytes for down, up in self.pairs.values())


class Arrangement(NamedTuple):
    """The shape of the stacked factors, and the LoRAs in them, in order."""

    shape: StackShape
    loras: list[Factors]


class LoraStack:
    """The stacked factors of a back end's executor. Use it under the back end's lock."""

    def __init__(self, backend: Backend, model: Model, hooks: tuple[Hook, ...]) -> None:
        self._backend = backend
        self._model = model
        self._hooks = hooks
        self._shape = StackShape()
        self._offsets: dict[Factors, int] = {}  # along the rank
        self._oversized_steps = 0
        self._slots = backend.slots  # when the factors were written

    def __contains__(self, lora: Factors | None) -> bool:
        """Whether a sequence with this LoRA, or with none, can run."""
        return lora is None or lora in self._offsets

    def mask_of(self, lora: Factors | None) -> dict[str, Floats]:
        """The memory that a sequence with this LoRA needs in its slot, beside its state."""
        if self._shape.rank == 0:
            return {}
        mask = np.zeros(self._shape.rank, np.float32)
        if lora is not None:
            offset = self._offsets[lora]
            mask[offset : offset + lora.rank] = 1
        return {MASK: mask}

    def change_for_step(self, needed: Collection[Factors]) -> Arrangement | None:
        """What must be installed before a step with these LoRAs, if anything."""
        if not all(lora in self for lora in needed):
            return self._arrangement_with(needed)
        if _rank_for(needed) < self._shape.rank:
            self._oversized_steps += 1
        else:
            self._oversized_steps = 0
        if self._oversized_steps > MAX_OVERSIZED_STEPS:
            return smallest_arrangement(needed)
        return None

    def _arrangement_with(self, needed: Collection[Factors]) -> Arrangement:
        """The present shape if it has room, with as many of the present LoRAs as still fit."""
        smallest = smallest_arrangement(needed)
        if not self._shape.holds(smallest.shape):
            return smallest
        loras = list(needed)
        for lora in self._offsets:
            if lora not in loras and _rank_for([*loras, lora]) <= self._shape.rank:
                loras.append(lora)
        return Arrangement(self._shape, loras)

    async def install(self, arrangement: Arrangement) -> None:
        """Every slot must be written anew afterwards. After a failure the old LoRAs stand."""
        self._oversized_steps = 0
        if arrangement.shape != self._shape:
            model = with_stacked_loras(self._model, arrangement.shape)
            await self._backend.compile(with_hooks(model, self._hooks))
            self._shape = arrangement.shape
        self._offsets = {}  # so that none counts as present if the writing fails
        offsets = {}
        offset = 0
        for lora in arrangement.loras:
            offsets[lora] = offset
            offset += lora.rank
        self._write(offsets)
        self._offsets = offsets

    def restore(self) -> None:
        """Write the factors again if the back end has grown, since that makes a new executor."""
        if self._slots != self._backend.slots:
            self._write(self._offsets)

    def _write(self, offsets: Mapping[Factors, int]) -> None:
        executor = self._backend.inference
        for matrix in self._shape.matrices:
            stacked_down = np.zeros((self._shape.rank, matrix.columns), np.float32)
            stacked_up = np.zeros((matrix.rows, self._shape.rank), np.float32)
            for lora, offset in offsets.items():
                if matrix in lora.pairs:
                    down, up = lora.pairs[matrix]
                    stacked_down[offset : offset + len(down)] = down
                    stacked_up[:, offset : offset + len(down)] = up
            down_matrix, up_matrix = self._shape.factors_of(matrix)
            executor.write(down_matrix, stacked_down)
            executor.write(up_matrix, stacked_up)
        self._slots = self._backend.slots


def smallest_arrangement(loras: Collection[Factors]) -> Arrangement:
    matrices = frozenset[Matrix]().union(*(lora.matrices for lora in loras))
    return Arrangement(StackShape(matrices, _rank_for(loras)), list(loras))


def _rank_for(loras: Collection[Factors]) -> int:
    """Their total, rounded up to a power of two, so that a growing batch seldom needs a compile."""
    total = sum(lora.rank for lora in loras)
    if total == 0:
        return 0
    return 1 << (total - 1).bit_length()
