"""The numbers behind a graph's matrices and vectors: tensors, adapted and quantised."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.checkpoint import Checkpoint
from rwkv_web.checkpoint.edits import Blend, Edit, Edits, LowRank, edited
from rwkv_web.formats.dtypes import F16, F32, DType
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Vector
from rwkv_web.models.read_ahead import ReadAhead

# The embedding, the head and the low-rank factors lose too much when quantised.
PROJECTION = re.compile(r"blocks\.(\d+)\.(att|ffn)\.(receptance|key|value|gate|output)\.weight")


@dataclass(frozen=True)
class Recipe:
    """How to make one matrix. Equal recipes of one checkpoint give equal matrices."""

    matrix: Matrix
    dtype: DType  # what the back end holds
    canonical_edits: tuple[Edit, ...]  # these two are as the checkpoint has them, before any
    canonical: Tensor = field(compare=False)  # transposing or slicing

    @cached_property
    def base(self) -> Tensor:
        """The unedited matrix, [rows, columns]."""
        return self._view(self.canonical)

    @property
    def edits(self) -> list[Edit]:
        """The edits, transposed and sliced as `base` is."""
        return [self._view_edit(edit) for edit in self.canonical_edits]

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
        if self.matrix.transposed:
            tensor = tensor.T
        return self._rows(tensor.reshape(-1, self.matrix.columns))

    def _rows(self, tensor: Tensor) -> Tensor:
        return tensor[self.matrix.first_row : self.matrix.first_row + self.matrix.rows]

    def _view_edit(self, edit: Edit) -> Edit:
        if isinstance(edit, Blend):
            return replace(edit, tensor=self._view(edit.tensor))
        if self.matrix.transposed:
            return LowRank(self._rows(edit.down.T), edit.up.T, edit.scale)
        return LowRank(self._rows(edit.up), edit.down, edit.scale)


@dataclass(frozen=True)
class MatrixSlice:
    """Some rows of a recipe's unedited matrix."""

    recipe: Recipe
    start: int
    stop: int

    def stored_bytes(self) -> int:
        row_bytes = self.recipe.base.dtype.row_bytes(self.recipe.matrix.columns)
        return (self.stop - self.start) * row_bytes

    async def read(self) -> Bytes:
        """The rows as they are stored: [rows, row_bytes]."""
        return await self.recipe.base.read(self.start, self.stop)


# `MatrixSlice.read`, or the `read` of a `ReadAhead` that has planned the slice.
ReadSlice = Callable[[MatrixSlice], Awaitable[Bytes]]


def read_slices_ahead(plan: Iterable[MatrixSlice]) -> ReadAhead[MatrixSlice, Bytes]:
    return ReadAhead(MatrixSlice.read, plan, MatrixSlice.stored_bytes)


@dataclass(frozen=True)
class Weights:
    """A checkpoint, with the quantisation and the adapters' edits that it is loaded with."""

    checkpoint: Checkpoint
    quant: Mapping[int, DType] = field(default_factory=dict)  # by layer
    edits: Edits = field(default_factory=dict)  # to be merged
    factors: Mapping[Matrix, Recipe] = field(default_factory=dict)  # see low_rank.py
    # Unedited vectors that were read already, shared with every `replace` of this object.
    _vector_cache: dict[str, Floats] = field(default_factory=dict, repr=False)

    def recipe(self, matrix: Matrix) -> Recipe:
        if matrix in self.factors:
            return self.factors[matrix]
        edits = self.edits.get(matrix.name, ())
        tensor = self.checkpoint.tensors[matrix.name]
        dtype = (tensor.T if matrix.transposed else tensor).dtype
        projection = PROJECTION.fullmatch(matrix.name)
        wanted = self.quant.get(int(projection[1])) if projection else None
        if wanted and (edits or worth_quantising(bits_of(dtype), wanted)):
            dtype = wanted
        elif edits and dtype != F32:
            dtype = F16  # bf16 or a block type would round the adapter away
        return Recipe(matrix, dtype, edits, tensor)

    def tensor(self, name: str) -> Tensor:
        """A canonical tensor with its edits."""
        return edited(self.checkpoint.tensors[name], self.edits.get(name, ()))

    async def vector(self, vector: Vector) -> Floats:
        if vector.constant is not None:
            return np.full(vector.size, vector.constant, np.float32)
        cache = {} if vector.name in self.edits else self._vector_cache
        values = cache.get(vector.name)
        if values is None:
            values = (await self.tensor(vector.name).floats()).reshape(-1)
            check_finite(values.view(np.uint8)[None], F32, vector.name)
            cache[vector.name] = values
        values = np.repeat(values, vector.size // values.size)
        return vector.prepare(values) if vector.prepare else values

    async def vectors(self, model: Model) -> dict[Vector, Floats]:
        vectors = list(model.operands(Vector))
        async with ReadAhead(self.vector, vectors, lambda vector: 4 * vector.size) as ahead:
            return {vector: await ahead.read(vector) for vector in vectors}

    def recipes(self, model: Model) -> list[Recipe]:
        return [self.recipe(matrix) for matrix in model.operands(Matrix)]

    def nbytes(self, model: Model) -> int:
        """The bytes that a back end holds, not counting the padding of rows."""
        vectors = sum(vector.size for vector in model.operands(Vector))
        return sum(recipe.nbytes for recipe in self.recipes(model)) + 4 * vectors


def worth_quantising(bits: float, wanted: DType) -> bool:
    """Whether it saves a fifth of the bytes. Less does not pay for rounding a matrix twice."""
    return bits_of(wanted) < 0.8 * bits


def bits_of(dtype: DType) -> float:
    """The bits that one weight takes, scales included."""
    return 8 * dtype.block_bytes / dtype.block
