"""Runs models below the engine, where a test can choose tile shapes, limits and edits.

It needs only NumPy, so the same code runs natively and in Pyodide.
"""

from contextlib import asynccontextmanager

import numpy as np

from rwkv_web.backends import open_backend
from rwkv_web.checkpoint import checkpoint_of
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.model import build_model
from rwkv_web.models.quantisation import layer_types
from rwkv_web.models.weights import Weights
from rwkv_web.runtime import Runner


def distance(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def some_tokens(count, vocab=150, seed=0):
    return np.random.default_rng(seed).integers(0, vocab, count).tolist()


def stored_as(raw, dtype, shape):
    """A tensor of `dtype` over bytes in memory."""

    class Memory:
        async def read(self, offset, size):
            return raw.reshape(-1)[offset : offset + size]

    return Tensor.stored(Memory(), 0, shape, dtype)


@asynccontextmanager
async def running(
    tensors, backend, *, shapes=None, quant=None, edits=None, hooks=(), limit=None, run_ahead=True
):
    """A runner with the model loaded. `limit` stands in for the device's binding limit."""
    checkpoint = checkpoint_of(tensors)
    chosen = await open_backend(backend, run_ahead)
    weights = Weights(checkpoint, layer_types(quant, checkpoint.spec.layers), edits or {})
    if backend == "webgpu":
        chosen.shapes = shapes
        if limit:
            chosen.device.binding_limit = limit
    try:
        runner = await Runner.load(chosen, build_model(checkpoint), weights, tuple(hooks))
        try:
            yield runner
        finally:
            await runner.dispose()
    finally:
        chosen.dispose()
        if limit:
            del chosen.device.binding_limit


async def all_logits(runner, tokens, chunk=None, state=None):
    async with runner.sequence(state) as sequence:
        return (await sequence.run(tokens, every_token=True, chunk=chunk))["logits"]


async def logits_of(tensors, backend, tokens, chunks=(None,), **options):
    """Every position's logits, once for each size of step."""
    async with running(tensors, backend, **options) as runner:
        return [await all_logits(runner, tokens, chunk) for chunk in chunks]


async def held_matrix(runner, name):
    """A matrix as the back end holds it, decoded."""
    (recipe,) = (r for r in runner.weights.recipes(runner.model) if r.matrix.name == name)
    raw = np.concatenate([rows async for rows in runner.backend.read_matrix(recipe.matrix)])
    return recipe.dtype.decode(raw)[:, : recipe.matrix.columns] * recipe.scale
