"""Rows of RWKV-7a's embedding tables, which stay in the file since they outweigh the model."""

import asyncio

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.models.graph import Value
from rwkv_web.models.model import Model
from rwkv_web.models.weights import Weights

CACHE_BYTES = 32 << 20


class Lookups:
    """Reads each token's row of every table, and caches the most recent tokens' rows."""

    def __init__(self, model: Model, weights: Weights) -> None:
        self._values = [stage.writes["out"] for stage in model.lookups]
        self._tables = [weights.tensor(stage.operands["table"].name) for stage in model.lookups]
        self._recent: dict[int, Floats] = {}  # by token, oldest first: [tables, width]

    async def values(self, tokens: NDArray[np.uint32]) -> dict[Value, Floats]:
        """Each table's rows for `tokens`, [tokens, width], by the value that they feed."""
        if not self._tables:
            return {}
        ids: list[int] = tokens.tolist()
        missing = [token for token in set(ids) if token not in self._recent]
        read = await asyncio.gather(*map(self._read, missing))
        self._recent.update(zip(missing, read, strict=True))
        by_table = np.stack([self._recent[token] for token in ids], axis=1)

        for token in ids:  # to the end, as the newest
            self._recent[token] = self._recent.pop(token)
        capacity = max(1, CACHE_BYTES // self._recent[ids[0]].nbytes)
        for token in list(self._recent)[:-capacity]:
            del self._recent[token]
        return dict(zip(self._values, by_table, strict=True))

    async def _read(self, token: int) -> Floats:
        return np.concatenate([await table.floats(token, token + 1) for table in self._tables])
