"""From a stage's references to numbers: the checkpoint's tensors, edited and quantised."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import Blend, Edit, Edits, LowRank, edited
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Vector

# The embedding, the head and the low-rank factors lose too much when quantised.
PROJECTION = re.compile(r"blocks\.(\d+)\.(att|ffn)\.(receptance|key|value|gate|output)\.weight")


@dataclass(frozen=True)
class Recipe:
    """How to make one matrix. Equal recipes of one checkpoint give equal matrices."""

    matrix: Matrix
    dtype: DType  # what the back end holds
    canonical_edits: tuple[Edit, ...]
    canonical: Tensor = field(compare=False)

    @property
    def base(self) -> Tensor:
        return self._view(self.canonical)

    @property
    def edits(self) -> list[Edit]:
        """The edits, cut and turned as `base` is."""
        return [self._turned(edit) for edit in self.canonical_edits]

    @property
    def verbatim(self) -> bool:
        """Whether the back end holds the file's own bytes."""
        return not self.canonical_edits and self.dtype == self.base.dtype

    @property
    def scale(self) -> float:
        """A factor that the held values still lack."""
        return self.canonical.scale if self.verbatim else 1.0

    @property
    def nbytes(self) -> int:
        return self.matrix.rows * self.dtype.row_bytes(self.matrix.columns)

    def _view(self, tensor: Tensor) -> Tensor:
        turned = tensor.T if self.matrix.transposed else tensor
        return self._rows(turned.reshape(-1, self.matrix.columns))

    def _rows(self, tensor: Tensor) -> Tensor:
        return tensor[self.matrix.first_row : self.matrix.first_row + self.matrix.rows]

    def _turned(self, edit: Edit) -> Edit:
        if isinstance(edit, Blend):
            return replace(edit, tensor=self._view(edit.tensor))
        up, down = (edit.down.T, edit.up.T) if self.matrix.transposed else (edit.up, edit.down)
        return LowRank(self._rows(up), down, edit.scale)


@dataclass(frozen=True)
class Weights:
    checkpoint: Checkpoint
    quant: Mapping[int, DType] = field(default_factory=dict)  # by layer
    edits: Edits = field(default_factory=dict)
    # Unedited vectors that were read already, shared with every `replace` of this object.
    _read: dict[str, Floats] = field(default_factory=dict, repr=False)

    def recipe(self, matrix: Matrix) -> Recipe:
        edits = self.edits.get(matrix.name, ())
        tensor = self.checkpoint.tensors[matrix.name]
        dtype = (tensor.T if matrix.transposed else tensor).dtype
        wanted = None
        if projection := PROJECTION.fullmatch(matrix.name):
            wanted = self.quant.get(int(projection[1]))
        if wanted and (edits or worth_quantising(bits_of(dtype), wanted)):
            dtype = wanted
        elif edits and dtype != F32:
            dtype = F16  # bf16 or a block type would round the adapter away
        return Recipe(matrix, dtype, edits, tensor)

    def tensor(self, name: str) -> Tensor:
        """A canonical tensor with its edits."""
        return edited(self.checkpoint.tensors[name], self.edits.get(name, ()))

    async def vector(self, vector: Vector) -> Floats:
        known = {} if vector.name in self.edits else self._read
        if (values := known.get(vector.name)) is None:
            values = (await self.tensor(vector.name).floats()).reshape(-1)
            check_finite(values.view(np.uint8)[None], F32, vector.name)
            known[vector.name] = values
        values = np.repeat(values, vector.size // values.size)
        return vector.prepare(values) if vector.prepare else values

    async def vectors(self, model: Model) -> dict[Vector, Floats]:
        return {vector: await self.vector(vector) for vector in model.operands(Vector)}

    def recipes(self, model: Model) -> list[Recipe]:
        return [self.recipe(matrix) for matrix in model.operands(Matrix)]

    def nbytes(self, model: Model) -> int:
        """What a back end holds, less the few bytes that it pads rows with."""
        vectors = sum(vector.size for vector in model.operands(Vector))
        return sum(recipe.nbytes for recipe in self.recipes(model)) + 4 * vectors


def worth_quantising(bits: float, wanted: DType) -> bool:
    """Quantising a quantised matrix again only pays if it saves a good part of the bytes."""
    return bits_of(wanted) < 0.8 * bits


def bits_of(dtype: DType) -> float:
    return 8 * dtype.block_bytes / dtype.block
