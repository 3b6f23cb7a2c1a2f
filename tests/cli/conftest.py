"""Fixtures for running `rwkv-web` in the test's own process."""

from dataclasses import dataclass

import pytest

from rwkv_web.cli import main
from rwkv_web.cli.static_site import contents
from tests.support.weights import random_weights, save_safetensors


@dataclass
class Outcome:
    """A command's exit code, standard output and standard error."""

    code: int
    out: str
    err: str


@pytest.fixture
def rwkv_web(capsys):
    """Runs the command in this process. A traceback would be an exception, and fail the test."""

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def packaged_site(tmp_path, monkeypatch):
    """Two files in place of the packaged site. tests/packaging uses the real one."""
    site = tmp_path / "packaged"
    (site / "pyodide").mkdir(parents=True)
    files = ["index.html", "pyodide/runtime.wasm"]
    for name in files:
        (site / name).write_text(name)
    (site / contents.MANIFEST).write_bytes(contents.json_bytes({"version": 1, "files": files}))
    monkeypatch.setattr(contents, "SITE", site)
    return site


@pytest.fixture
def model(tmp_path):
    return save_safetensors(random_weights("7"), tmp_path / "模型 #1 100%.safetensors")
