"""RWKV-7a's tables are larger than the model, so their rows are read from the file as needed."""

import asyncio

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Value
from rwkv_web.models.model import Model
from rwkv_web.models.weights import Weights

CACHE_BYTES = 32 << 20


class Lookups:
    def __init__(self, model: Model, weights: Weights) -> None:
        self._values = [stage.writes["out"] for stage in model.lookups]
        self._tables = [weights.tensor(stage.operands["table"].name) for stage in model.lookups]
        self._recent: dict[int, Floats] = {}  # by token, oldest first: [tables, width]

    async def values(self, tokens: NDArray[np.uint32]) -> dict[Value, Floats]:
        if not self._tables:
            return {}
        ids: list[int] = tokens.tolist()
        rows = {token: self._recent.pop(token) for token in set(ids) & self._recent.keys()}
        missing = set(ids) - rows.keys()
        rows.update(zip(missing, await asyncio.gather(*map(self._read, missing)), strict=True))
        self._recent |= rows
        for token in list(self._recent)[: -max(1, CACHE_BYTES // rows[ids[0]].nbytes)]:
            del self._recent[token]
        return dict(
            zip(self._values, np.stack([rows[token] for token in ids], axis=1), strict=True)
        )

    async def _read(self, token: int) -> Floats:
        return np.concatenate([await table.floats(token, token + 1) for table in self._tables])
