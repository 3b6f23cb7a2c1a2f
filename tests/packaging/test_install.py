"""The project installed as users install it: into a new environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from tests.support.browser import ROOT
from tests.support.commands import fetch, running_server
from tests.support.weights import random_weights, save_safetensors

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
ENGINE_WHEEL = f"rwkv_web-{VERSION}-py3-none-any.whl"

# The checkout's cache spares these builds the slow steps, whose inputs are the same.
ENVIRONMENT = {"RWKV_WEB_BUILD_CACHE": str(ROOT / "build/cache"), **os.environ, "PYTHONPATH": ""}


def run(*command, cwd=None):
    arguments = [str(part) for part in command]
    done = subprocess.run(arguments, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    """Makes an environment, and gives the path of its `rwkv-web`."""
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", requirement)
    return folder / "bin/rwkv-web"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout as it is now, without anything that was built."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built with the checkout's npm packages. An install from git fetches its own."""
    folder = tmp_path_factory.mktemp("wheel")
    (repository / "node_modules").mkdir()
    for package in (ROOT / "node_modules").iterdir():
        (repository / "node_modules" / package.name).symlink_to(package)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.full)])
def command(request, repository, tmp_path_factory):
    if request.param == "wheel":
        requirement = request.getfixturevalue("wheel")
    else:
        requirement = f"git+{repository.as_uri()}"
    return install(requirement, tmp_path_factory.mktemp("environment"))


def test_the_versions_agree():
    assert json.loads((ROOT / "package.json").read_text())["version"] == VERSION


def test_the_lock_file_records_no_download_address():
    assert '"resolved"' not in (ROOT / "package-lock.json").read_text("utf-8")


@pytest.mark.full
def test_the_engines_wheel_has_the_engine_and_not_the_site(wheel):
    with zipfile.ZipFile(wheel) as outer:
        host = set(outer.namelist())
        with zipfile.ZipFile(outer.open(f"rwkv_web/site/{ENGINE_WHEEL}")) as inner:
            engine = set(inner.namelist())
    kernels = {f"rwkv_web/wgsl/{path.name}" for path in ROOT.glob("py/rwkv_web/wgsl/*.wgsl")}
    data = {"rwkv_web/data/world.bin", "rwkv_web/data/starter.safetensors"}
    assert kernels and kernels | data <= engine & host
    assert not [name for name in engine if name.startswith(("rwkv_web/site/", "rwkv_web/cli/"))]


def test_build_writes_the_whole_site(command, built_site, tmp_path):
    run(command, "build", "site", cwd=tmp_path)
    expected = json.loads((built_site / "rwkv-web-files.json").read_text())["files"]
    # A chunk's name is a hash, which depends on where the npm packages lie.
    chunks = [name for name in expected if name.startswith("chunk-")]
    assert len(list(tmp_path.glob("site/chunk-*"))) == len(chunks)
    assert [n for n in expected if n not in chunks and not (tmp_path / "site" / n).is_file()] == []
    assert {"index.html", "rwkv-web.js", "rwkv-web.d.ts", ENGINE_WHEEL} <= set(expected)
    notices = (tmp_path / "site/THIRD-PARTY-NOTICES.txt").read_text("utf-8")
    assert all(name in notices for name in ("World vocabulary", "pyodide", "numpy", "preact"))


def test_serve_gives_the_page_and_ranges_of_the_model(command, tmp_path):
    model = save_safetensors(random_weights("7", vocab=256), tmp_path / "my model.st")
    arguments = [command, "serve", "--model", model.name]
    with running_server(*arguments, cwd=tmp_path, env=ENVIRONMENT) as server:
        assert server.startswith("http://127.0.0.1:")
        assert b"<!doctype html>" in fetch(server).body.lower()
        assert fetch(server, "pyodide/pyodide.asm.wasm", Range="bytes=0-3").body == b"\0asm"
        (url,) = json.loads(fetch(server, "site.json").body)["model"]
        assert fetch(server, url, Range="bytes=8-99").body == model.read_bytes()[8:100]


def test_the_version_is_printed(command):
    assert run(command, "--version") == f"rwkv-web {VERSION}\n"
