"""Fixtures for the tests of downloads outside a browser."""

import pytest

from rwkv_web.sources.native import retry
from tests.sources.server import serving
from tests.support.hub import running_hub


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """As many tries as ever, with no waiting between them."""
    for name in ("REQUEST_PAUSES", "DOWNLOAD_PAUSES"):
        monkeypatch.setattr(retry, name, [0] * len(getattr(retry, name)))


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def server():
    with serving() as server:
        yield server
