"""Embeddings: the mean of a text's final hidden states, scaled to length 1."""

import asyncio
from base64 import b64encode
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.errors import OptionError
from rwkv_web.runtime import Runner
from rwkv_web.serving.options import listed
from rwkv_web.serving.requests import check_length, read_text_or_tokens

MAX_INPUTS = 2048
_SLICE = 256  # tokens whose hidden states are held at once
_AT_ONCE = 16


def read_inputs(value: object, rows: int) -> list[str | list[int]]:
    """One input or a list of them, each being a text or a list of token ids."""
    several = isinstance(value, list | tuple) and value and isinstance(value[0], str | list | tuple)
    inputs = []
    length = 0
    for entry in listed("input", value, "a list", MAX_INPUTS) if several else [value]:
        inputs.append(read_text_or_tokens("input", entry, rows))
        if not inputs[-1]:
            raise OptionError("An input is empty. Give at least one character or token to embed.")
        length += len(inputs[-1])
        check_length("input", length)
    return inputs


async def embed(runner: Runner, inputs: list[list[int]], encoding: str) -> list[dict[str, Any]]:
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
            total += (await sequence.hidden(tokens[start : start + _SLICE])).sum(axis=0)
    length = float(np.sqrt(np.square(total).sum()))
    return (total / (length or 1.0)).astype(np.float32)
