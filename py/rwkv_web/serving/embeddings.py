"""Embeddings: the mean of a text's final hidden states, scaled to length 1."""

import asyncio
from base64 import b64encode
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.runtime import Owner, Runner

_TOKENS_AT_ONCE = 256  # whose hidden states are in memory together
_INPUTS_AT_ONCE = 16


async def embed(runner: Runner, inputs: list[list[int]], encoding: str) -> list[dict[str, Any]]:
    """The `data` of OpenAI's reply. `encoding` is "float" or "base64"."""
    vectors: list[Floats] = []
    owner = Owner()
    for start in range(0, len(inputs), _INPUTS_AT_ONCE):
        batch = inputs[start : start + _INPUTS_AT_ONCE]
        tasks = [asyncio.create_task(_embed_one(runner, tokens, owner)) for tokens in batch]
        try:
            vectors += await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
    return [
        {"object": "embedding", "index": index, "embedding": _encode(vector, encoding)}
        for index, vector in enumerate(vectors)
    ]


async def _embed_one(runner: Runner, tokens: list[int], owner: Owner) -> Floats:
    total = np.zeros(runner.spec.width)
    async with runner.sequence(owner=owner) as sequence:
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            part = tokens[start : start + _TOKENS_AT_ONCE]
            results = await sequence.run(part, wants=("hidden",), every_token=True)
            total += results["hidden"].sum(axis=0)
    length = float(np.sqrt(np.square(total).sum()))
    if length:
        total /= length
    return total.astype(np.float32)


def _encode(vector: Floats, encoding: str) -> object:
    if encoding == "base64":
        return b64encode(vector.tobytes()).decode()
    return vector.tolist()
