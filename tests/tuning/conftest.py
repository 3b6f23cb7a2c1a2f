"""Fixtures for the tests of tuning."""

import asyncio

import pytest

import rwkv_web


@pytest.fixture(scope="module")
def starter():
    """The starter model, for previews. Those run nothing on it, so any event loop may use it."""
    engine = asyncio.run(rwkv_web.load(backend="cpu"))
    yield engine
    asyncio.run(engine.dispose())
