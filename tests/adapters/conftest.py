"""Fixtures for the tests of adapters."""

from contextlib import AsyncExitStack

import pytest

import rwkv_web
from tests.support.weights import save_safetensors


@pytest.fixture(params=["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
def backend(request):
    """See `tests.adapters.backends` for the tests that also run on `webgpu` by default."""
    return request.param


@pytest.fixture
async def load(tmp_path):
    """Loads a file, or arrays as an f32 file, and disposes of the engine after the test."""
    async with AsyncExitStack() as engines:

        async def load(model, backend="cpu", **options):
            if isinstance(model, dict):
                path = tmp_path / f"base-{len(list(tmp_path.iterdir()))}.safetensors"
                model = save_safetensors(model, path, "f32")
            engine = await rwkv_web.load(model, backend=backend, **options)
            return await engines.enter_async_context(engine)

        yield load
