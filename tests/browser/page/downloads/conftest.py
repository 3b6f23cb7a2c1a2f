"""A stand-in for the hub, and the page that these tests share. Each test has its own model."""

import pytest

from tests.browser.page.downloads.helpers import SEEDS, new_context
from tests.support.hub import running_hub
from tests.support.library import (
    Models,
    file_of,
    speller,
)


@pytest.fixture(scope="package")
def server():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def hub(server):
    server.faults.clear()
    server.starts.clear()
    server.refused.clear()
    server.api_status, server.busy_until, server.blocked = None, 0, False
    return server


@pytest.fixture
def data():
    return file_of(speller(next(SEEDS)))


@pytest.fixture(scope="package")
def shared(cpu_browser, site, server):
    with new_context(cpu_browser, server) as context:
        yield Models(context.new_page()).visit(site.url)


@pytest.fixture
def models(shared):
    yield shared
    shared.page.keyboard.press("Escape")
