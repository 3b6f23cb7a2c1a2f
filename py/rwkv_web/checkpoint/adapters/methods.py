"""The methods other than LoRA, each as a change that adds to a matrix."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.tensor import Shape, Tensor, concatenate


@dataclass(frozen=True)
class Pair:
    """The change `up · down` to a matrix, before it is scaled by alpha / divisor."""

    up: Tensor  # [rows, rank]
    down: Tensor  # [rank, columns]
    divisor: float = 1
    alpha: float | None = None  # where the config or the method gives this module its own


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
    """−U Uᵀ W over the largest singular values. peft saves no B₀ A₀, and finds it again thus."""
    if rank > min(matrix.shape):
        raise ValueError
    found: list[Floats] = []

    async def factor(index: int) -> Floats:
        if not found:
            weights = await matrix.floats()
            turned = weights.shape[0] > weights.shape[1]
            wide = np.nan_to_num(weights.T if turned else weights).astype(np.float64)
            basis = np.linalg.eigh(wide @ wide.T).eigenvectors[:, -rank:]
            up, down = -basis, basis.T @ wide
            found.extend(f.astype(np.float32) for f in ((down.T, up.T) if turned else (up, down)))
        return found[index]

    async def up(start: int, stop: int) -> Floats:
        return (await factor(0))[start:stop]

    async def down(start: int, stop: int) -> Floats:
        return (await factor(1))[start:stop]

    rows, columns = matrix.shape
    return Pair(_computed((rows, rank), up), _computed((rank, columns), down), alpha=1)


def shard(matrix: Tensor, block: Tensor, repeats: bool) -> Pair:
    """DiSHA, Bone and MiSS: W[o, i] += D[i mod r, o]. With `repeats`, D is tiled along o."""
    (rows, columns), (rank, outputs) = matrix.shape, block.shape
    if rank > columns or (rows % outputs if repeats else rows != outputs):
        raise ValueError

    async def folding(start: int, stop: int) -> Floats:
        return np.equal.outer(np.arange(start, stop), np.arange(columns) % rank).astype(np.float32)

    up = concatenate([block.T] * (rows // outputs))
    return Pair(up, _computed((rank, columns), folding), alpha=1)


def block_affine(matrix: Tensor, blocks: Tensor, by_rows: bool) -> Tensor:
    """Bat: each r × r block of W gains W D + D.

    peft has a D for each row of blocks, and RWKV-PEFT one for each column.
    """
    (rows, columns), (count, rank, _) = matrix.shape, blocks.shape
    if rows % rank or columns % rank or blocks.shape[2] != rank:
        raise ValueError
    if count != (rows if by_rows else columns) // rank:
        raise ValueError

    async def change(start: int, stop: int) -> Floats:
        first, last = start // rank, -(-stop // rank)
        values = await matrix.floats(first * rank, last * rank)
        tiles = values.reshape(last - first, rank, -1, rank).swapaxes(1, 2)  # [down, across, r, r]
        d = (await blocks.floats(first, last))[:, None] if by_rows else await blocks.floats()
        whole = (tiles @ d + d).swapaxes(1, 2).reshape(-1, columns)
        return whole[start - first * rank : stop - first * rank]

    return _computed(matrix.shape, change)


def new_rows(matrix: Tensor, values: Tensor, ids: Sequence[int]) -> Tensor:
    """peft's trainable tokens: `values` take the place of these rows."""
    if values.shape != (len(ids), matrix.shape[1]) or max(ids) >= matrix.shape[0]:
        raise ValueError
    rows = np.array(ids)

    async def change(start: int, stop: int) -> Floats:
        result = np.zeros((stop - start, matrix.shape[1]), np.float32)
        if (inside := (start <= rows) & (rows < stop)).any():
            at = rows[inside] - start
            result[at] = (await values.floats())[inside] - (await matrix.floats(start, stop))[at]
        return result

    return _computed(matrix.shape, change)


async def holds_principal_part(pair: Pair, matrix: Tensor) -> bool:
    """Whether B A is near the part of W that PiSSA starts from, for which W Aᵀ = B A Aᵀ.

    peft divides B A by alpha / rank. A LoRA starts from nothing, and leaves the two sides
    unrelated.
    """
    rows = min(matrix.shape[0], 32)
    down = await pair.down.floats()
    with np.errstate(all="ignore"):
        own = await pair.up.floats(0, rows) @ (down @ down.T)
        base = await matrix.floats(0, rows) @ down.T
        sizes = np.linalg.norm(own), np.linalg.norm(base)
        aligned = np.vdot(own, base) > 0.85 * sizes[0] * sizes[1]
        return bool(aligned and 1 / 4 < sizes[0] / sizes[1] < 4)


def _computed(shape: Shape, rows: Callable[[int, int], Awaitable[Floats]]) -> Tensor:
    columns = shape[1]

    async def fetch(first: int, last: int) -> Bytes:
        start, stop = first // columns, -(-last // columns)
        values = np.ascontiguousarray(await rows(start, stop), np.float32).reshape(-1)
        return values[first - start * columns : last - start * columns].view(np.uint8)

    return Tensor(shape, F32, fetch)
