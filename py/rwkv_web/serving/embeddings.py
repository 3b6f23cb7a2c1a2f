"""Embeddings: the mean of a text's final hidden states, scaled to length 1."""

import asyncio
from base64 import b64encode
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.runtime import Runner

MAX_INPUTS = 2048
_SLICE = 256  # tokens whose hidden states are held at once
_AT_ONCE = 16


async def embed(runner: Runner, inputs: list[list[int]], encoding: str) -> list[dict[str, Any]]:
    if not all(inputs):
        raise OptionError("An input is empty. Give at least one character or token to embed.")
    vectors: list[Floats] = []
    for start in range(0, len(inputs), _AT_ONCE):
        group = inputs[start : start + _AT_ONCE]
        tasks = [asyncio.create_task(_embed_one(runner, tokens)) for tokens in group]
        try:
            vectors += await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
    return [
        {
            "object": "embedding",
            "index": index,
            "embedding": vector.tolist()
            if encoding == "float"
            else b64encode(vector.tobytes()).decode(),
        }
        for index, vector in enumerate(vectors)
    ]


async def _embed_one(runner: Runner, tokens: list[int]) -> Floats:
    total = np.zeros(runner.spec.width)
    async with runner.sequence() as sequence:
        for start in range(0, len(tokens), _SLICE):
            part = await sequence.run(
                tokens[start : start + _SLICE], wants=("hidden",), every_token=True
            )
            total += part["hidden"].sum(axis=0)
    length = float(np.sqrt(np.square(total).sum()))
    return (total / (length or 1.0)).astype(np.float32)
