"""The suite's options and shared fixtures."""

import os
from pathlib import Path

import pytest
from filelock import FileLock

# The models are tiny, and threads that spin beside other test workers only slow them down.
os.environ.setdefault("OMP_NUM_THREADS", "1")

BROWSER_TESTS = Path(__file__).parent / "browser"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        repeats = [item for item in items if item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=repeats)
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    # Browser tests run last: once Playwright has its event loop, asyncio can start no other.
    items.sort(key=lambda item: item.path.is_relative_to(BROWSER_TESTS))


@pytest.fixture(autouse=True)
def download_cache(tmp_path_factory, monkeypatch):
    """Each test downloads into a folder of its own, and never into the user's cache."""
    folder = tmp_path_factory.getbasetemp() / "caches" / os.urandom(8).hex()
    monkeypatch.setenv("RWKV_WEB_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def built_site(tmp_path_factory):
    """A folder that holds the site, built from the current sources once for all workers."""
    from tests.support.browser import node

    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has a folder inside the run's
        run_folder = run_folder.parent
    folder = run_folder / "built-site"
    with FileLock(run_folder / "built-site.lock"):
        if not (folder / "rwkv-web-files.json").exists():  # the last file that a build writes
            node("scripts/site/build.mjs", "--out", folder)
    return folder
