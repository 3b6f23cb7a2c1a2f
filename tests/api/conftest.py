"""The starter model, and the API's server over it."""

import pytest

import rwkv_web
from tests.support.api import running_api


@pytest.fixture
async def engine():
    async with await rwkv_web.load(backend="cpu") as engine:
        yield engine


@pytest.fixture
async def api(engine):
    async with running_api(engine) as api:
        yield api
