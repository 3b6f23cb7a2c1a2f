"""The maths of the methods other than LoRA, each as a change that adds to a matrix.

A function raises ValueError if the adapter's shapes do not fit the matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.formats.tensor import Shape, Tensor, concatenate, rows_covering

# How `holds_principal_part` compares two matrices.
_ROWS_COMPARED = 32
_MIN_COSINE = 0.85
_MAX_NORM_RATIO = 4


@dataclass(frozen=True)
class Pair:
    """The change `up · down` to a matrix, before it is scaled by alpha / divisor."""

    up: Tensor  # [rows, rank]
    down: Tensor  # [rank, columns]
    divisor: float = 1
    alpha: float | None = None  # where the config or the method gives this module its own

    @property
    def shape(self) -> Shape:
        """The shape of the product."""
        return self.up.shape[0], self.down.shape[1]

    @property
    def rank(self) -> int:
        return self.up.shape[1]


@dataclass(frozen=True)
class Derived:
    """A change that follows from the base's matrix, [outputs, inputs], and takes no alpha."""

    name: str  # the matrix's
    stored: str  # the adapter's own tensor, for messages
    make: Callable[[Tensor], Pair | Tensor]  # a ValueError says that the shapes do not fit
    shard: Tensor | None = None  # as RWKV-PEFT would save it, if it could


def pissa(trained: Pair, initial: Pair) -> Pair:
    """B A − B₀ A₀, as one pair of twice the rank."""
    up = concatenate([trained.up.T, initial.up.T.scaled(-1)]).T
    return Pair(up, concatenate([trained.down, initial.down]), alpha=1)


def without_principal_part(matrix: Tensor, rank: int) -> Pair:
    """The pair that takes away W's best approximation of this rank.

    That is the B₀ A₀ of peft's PiSSA, which peft does not save. It is computed on first use.
    """
    if rank > min(matrix.shape):
        raise ValueError("the rank is too large")
    factors: tuple[Floats, Floats] | None = None

    async def both_factors() -> tuple[Floats, Floats]:
        nonlocal factors
        if factors is None:
            factors = _negated_principal_part(await matrix.floats(), rank)
        return factors

    async def up_rows(start: int, stop: int) -> Floats:
        up, _ = await both_factors()
        return up[start:stop]

    async def down_rows(start: int, stop: int) -> Floats:
        _, down = await both_factors()
        return down[start:stop]

    rows, columns = matrix.shape
    up = Tensor.computed((rows, rank), up_rows)
    down = Tensor.computed((rank, columns), down_rows)
    return Pair(up, down, alpha=1)


def _negated_principal_part(weights: Floats, rank: int) -> tuple[Floats, Floats]:
    """The factors −U and Uᵀ W, where U holds the singular vectors with the largest values."""
    if weights.shape[0] > weights.shape[1]:  # W Wᵀ is smaller for the transpose
        up, down = _negated_principal_part(weights.T, rank)
        return down.T, up.T
    precise = np.nan_to_num(weights).astype(np.float64)
    basis = np.linalg.eigh(precise @ precise.T).eigenvectors[:, -rank:]
    return (-basis).astype(np.float32), (basis.T @ precise).astype(np.float32)


def shard(matrix: Tensor, block: Tensor, repeats: bool) -> Pair:
    """DiSHA, Bone and MiSS: W[o, i] += D[i mod r, o]. With `repeats`, D is tiled along o."""
    rows, columns = matrix.shape
    rank, outputs = block.shape
    fits_rows = rows % outputs == 0 if repeats else rows == outputs
    if rank > columns or not fits_rows:
        raise ValueError("the block does not fit the matrix")

    async def selector_rows(start: int, stop: int) -> Floats:
        """Row k has ones in the columns i with i mod r = k."""
        return np.equal.outer(np.arange(start, stop), np.arange(columns) % rank).astype(np.float32)

    up = concatenate([block.T] * (rows // outputs))
    return Pair(up, Tensor.computed((rank, columns), selector_rows), alpha=1)


def block_affine(matrix: Tensor, blocks: Tensor, by_rows: bool) -> Tensor:
    """Bat: each r × r tile of W gains W D + D.

    peft has a D for each row of tiles, which is `by_rows`, and RWKV-PEFT one for each column.
    """
    rows, columns = matrix.shape
    count, rank, _ = blocks.shape
    if rows % rank or columns % rank or blocks.shape[2] != rank:
        raise ValueError("the tiles do not fill the matrix")
    if count * rank != (rows if by_rows else columns):
        raise ValueError("the number of blocks does not fit the matrix")

    async def change_rows(start: int, stop: int) -> Floats:
        first, last = rows_covering(start, stop, rank)  # counted in rows of tiles
        values = await matrix.floats(first * rank, last * rank)
        tiles = values.reshape(last - first, rank, -1, rank).swapaxes(1, 2)  # [down, across, r, r]
        d = (await blocks.floats(first, last))[:, None] if by_rows else await blocks.floats()
        change = (tiles @ d + d).swapaxes(1, 2).reshape(-1, columns)
        return change[start - first * rank : stop - first * rank]

    return Tensor.computed(matrix.shape, change_rows)


def new_rows(matrix: Tensor, values: Tensor, ids: Sequence[int]) -> Tensor:
    """peft's trainable tokens: the change that puts `values` in place of the rows `ids`."""
    if values.shape != (len(ids), matrix.shape[1]) or max(ids) >= matrix.shape[0]:
        raise ValueError("the rows do not fit the matrix")
    rows = np.array(ids)

    async def change_rows(start: int, stop: int) -> Floats:
        change = np.zeros((stop - start, matrix.shape[1]), np.float32)
        inside = (start <= rows) & (rows < stop)
        if inside.any():
            at = rows[inside] - start
            change[at] = (await values.floats())[inside] - (await matrix.floats(start, stop))[at]
        return change

    return Tensor.computed(matrix.shape, change_rows)


async def holds_principal_part(pair: Pair, matrix: Tensor) -> bool:
    """Whether B A is near the part of W that PiSSA starts from, for which W Aᵀ = B A Aᵀ.

    A LoRA starts from nothing, and leaves the two sides unrelated. Their norms may differ even for
    PiSSA, since peft divides B A by alpha / rank.
    """
    rows = min(matrix.shape[0], _ROWS_COMPARED)
    down = await pair.down.floats()
    with np.errstate(all="ignore"):
        of_pair = await pair.up.floats(0, rows) @ (down @ down.T)
        of_matrix = await matrix.floats(0, rows) @ down.T
        pair_norm = np.linalg.norm(of_pair)
        matrix_norm = np.linalg.norm(of_matrix)
        cosine = np.vdot(of_pair, of_matrix) / (pair_norm * matrix_norm)
        ratio = pair_norm / matrix_norm
    return bool(cosine > _MIN_COSINE and 1 / _MAX_NORM_RATIO < ratio < _MAX_NORM_RATIO)
