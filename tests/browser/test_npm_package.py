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


@pytest.fixture(scope="module")
def run_without_python(project, tmp_path_factory):
    """Runs a line of shell in the project, with only Node.js and a shell on the PATH."""
    programs = tmp_path_factory.mktemp("programs")
    for name in ("node", "npx", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    environment = {**os.environ, "PATH": str(programs), "npm_config_offline": "true"}

    def run(line):
        options = {"cwd": project, "env": environment, "capture_output": True, "text": True}
        return subprocess.run(line, shell=True, **options)

    return run


def test_a_copy_replaces_only_the_files_of_an_earlier_copy(project, run_without_python):
    command, folder = "node_modules/.bin/rwkv-web", project / "static"
    folder.mkdir()
    for name in ("mine.txt", "old.whl", "rwkv-web-worker.js"):
        (folder / name).write_text("before")
    refused = run_without_python(f"{command} copy static")
    assert refused.returncode == 1 and "rwkv-web-worker.js exists" in refused.stderr
    assert len(list(folder.iterdir())) == 3

    earlier = {"version": 1, "files": ["old.whl", "rwkv-web-worker.js", "../main.ts"]}
    (folder / "rwkv-web-runtime.json").write_text(json.dumps(earlier))
    assert run_without_python(f"{command} copy static").returncode == 0
    names = {path.name for path in folder.iterdir()}
    assert {"mine.txt", "pyodide", "THIRD-PARTY-NOTICES.txt"} <= names
    assert not {"old.whl", "index.html", "app.js", "vite.js", "command.js"} & names
    assert (folder / "rwkv-web-worker.js").read_text() != "before"
    assert (project / "main.ts").exists()
    assert "usage:" in run_without_python(f"{command} build static").stderr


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


@pytest.mark.full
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


@pytest.mark.full
def test_another_bundler_answers_from_the_copied_runtime(
    cpu_page, site, project, run_without_python
):
    copied = run_without_python(block_in("docs/embedding.md", "sh", "rwkv-web copy"))
    assert copied.returncode == 0, copied.stderr
    public = (project / "public").rename(project / "published")  # Vite would publish it too
    source = (project / "main.ts").read_text()
    (project / "other.ts").write_text(source.replace("Engine()", 'Engine({ baseUrl: "rwkv/" })'))
    options = ["--bundle", "--format=esm", f"--outfile={public}/main.js"]
    subprocess.run(
        [ROOT / "node_modules/.bin/esbuild", "other.ts", *options], cwd=project, check=True
    )
    (public / "index.html").write_text('<script type="module" src="main.js"></script><body>')
    folder = site.publish(public) + "/"
    assert all(url.startswith(folder) for url in chat_at(cpu_page, folder))
