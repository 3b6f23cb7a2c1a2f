"""`npm pack`, installed from its path into a Vite project that is written as the manual says."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.browser import ROOT, node
from tests.support.samples import block_in
from tests.support.vite import NESTED_ROUTE, VITE, vite_build, vite_server


def npm(*arguments, cwd):
    environment = {**os.environ, "RWKV_WEB_PYTHON": sys.executable}
    command = [shutil.which("npm"), *map(str, arguments), "--offline"]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vite project")
    npm("pack", "--pack-destination", folder, cwd=ROOT)
    (folder / "package.json").write_text('{"type": "module"}')
    npm("install", "--no-audit", *folder.glob("rwkv-web-*.tgz"), cwd=folder)
    assert [path.name for path in folder.glob("node_modules/[!.]*")] == ["rwkv-web"]
    (folder / "node_modules/vite").symlink_to(VITE)

    (folder / "vite.config.ts").write_text(block_in("docs/embedding.md", "ts", "rwkv-web/vite"))
    (folder / "main.ts").write_text(block_in("docs/embedding.md", "ts", 'from "rwkv-web";'))
    page = '<meta charset="utf-8"><script type="module" src="/main.ts"></script><body>'
    (folder / "index.html").write_text(page)
    return folder


def test_the_package_holds_the_engine_and_its_types_and_not_the_page(project):
    package = project / "node_modules/rwkv-web"
    names = {path.name for path in package.rglob("*")}
    assert {"LICENSE", "THIRD-PARTY-NOTICES.txt", "download-worker.js"} <= names
    assert not {"app.js", "index.html", "tests"} & names
    assert "dependencies" not in json.loads((package / "package.json").read_text())

    (project / "wrong.ts").write_text(
        'import { createEngine } from "rwkv-web";\n'
        "// @ts-expect-error\n"
        'await createEngine({ quant: "int9" });\n'
    )
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    files = ["main.ts", "wrong.ts", "vite.config.ts"]
    node(ROOT / "node_modules/typescript/bin/tsc", *options, *files, cwd=project)
    node("--input-type=module", "-e", 'import "rwkv-web"', cwd=project)  # as a server's render does


def chat_at(page, url):
    """Opens the sample, waits for its reply, and gives the URLs that it asked for."""
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.get_by_text("Ada").wait_for()
    return [url for url in requests if not url.startswith("blob:")]


def test_a_default_build_answers_on_a_nested_route(cpu_page, project):
    vite_build(project)
    with vite_server(project, "preview") as root:
        requests = chat_at(cpu_page, root + NESTED_ROUTE)
    assert all(url.startswith(root) for url in requests)


def test_the_default_development_server_answers_on_a_nested_route(cpu_page, project):
    with vite_server(project, "dev") as root:
        chat_at(cpu_page, root + NESTED_ROUTE)


@pytest.mark.full
@pytest.mark.parametrize("command", ["preview", "dev"])
def test_an_app_under_a_base_answers_on_a_nested_route(cpu_page, project, command):
    vite_build(project, "--base", "/app/")
    with vite_server(project, command, "--base", "/app/") as root:
        chat_at(cpu_page, root + NESTED_ROUTE)


@pytest.mark.full
def test_a_build_with_a_relative_base_answers_from_any_folder(cpu_page, site, project):
    vite_build(project, "--base", "./")
    folder = site.publish(project / "dist") + "/"
    assert all(url.startswith(folder) for url in chat_at(cpu_page, folder))
