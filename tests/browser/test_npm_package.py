"""`npm pack`, installed from its path into a Vite project that is written as the manual says."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.browser import ROOT, node
from tests.support.samples import block_in

VITE = ROOT / "node_modules/vite"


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


def test_a_build_answers_from_any_path(cpu_page, site, project):
    node(VITE / "bin/vite.js", "build", "--base", "./", cwd=project)
    folder, requests = site.publish(project / "dist") + "/", []
    cpu_page.context.on("request", lambda request: requests.append(request.url))
    cpu_page.goto(folder)
    cpu_page.get_by_text("Ada").wait_for()
    assert [url for url in requests if not url.startswith((folder, "blob:"))] == []


def test_the_development_server_answers(cpu_page, project):
    command = ["node", VITE / "bin/vite.js", "--host", "127.0.0.1", "--port", "0", "--base", "/a/"]
    environment = {**os.environ, "NO_COLOR": "1"}
    with subprocess.Popen(
        command, cwd=project, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(filter(None, (re.search(r"http://\S+", line) for line in server.stdout)))
            cpu_page.goto(address[0])
            cpu_page.get_by_text("Ada").wait_for()
        finally:
            server.terminate()
