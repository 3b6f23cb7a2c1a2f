"""Fixtures for the converter's tests."""

import pytest


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Default outputs and downloads stay in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RWKV_WEB_CACHE", str(tmp_path / "cache"))
