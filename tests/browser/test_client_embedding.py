"""The engine in someone else's page: starting it, ending it, bundling it, and using micropip."""

import re
import shutil
from functools import partial

import pytest

from tests.support.browser import ROOT, Script, node
from tests.support.samples import block_in
from tests.support.vite import NESTED_ROUTE, vite_build, vite_server

sample = partial(block_in, "docs/embedding.md")


@pytest.fixture
def project(site, tmp_path):
    """A web project of its own, with the built site in `rwkv/`."""
    (tmp_path / "rwkv").symlink_to(site.folder)
    return tmp_path


def test_the_script_tag_sample_answers_and_asks_nothing_elsewhere(page, site, project):
    (project / "index.html").write_text(sample("html", "createEngine"))
    folder = site.publish(project) + "/"
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    page.goto(folder)
    page.get_by_text("Ada").wait_for()
    assert any(url.endswith(".wasm") for url in requests)
    assert [url for url in requests if not url.startswith(folder)] == []
    assert not any("micropip" in url for url in requests)


@pytest.mark.full
def test_a_copy_of_the_client_is_bundled_and_answers_on_a_nested_route(cpu_page, site, project):
    shutil.copytree(site.folder, project / "public/rwkv")
    (project / "src").mkdir()
    for name in ("rwkv-web.js", "rwkv-web.d.ts"):
        shutil.copy(site.folder / name, project / "src")
    code = sample("ts", "createEngine").replace('"rwkv-web"', '"./rwkv-web.js"')
    code = code.replace("const engine = await createEngine();\n", sample("ts", "baseUrl"))
    assert "baseUrl" in code
    (project / "src/main.ts").write_text(code)
    (project / "index.html").write_text('<script type="module" src="/src/main.ts"></script>')
    tools = ROOT / "node_modules"
    checks = ["--noEmit", "--strict", "--module", "esnext", "--target", "es2022"]
    node(tools / "typescript/bin/tsc", *checks, "src/main.ts", cwd=project)
    vite_build(project)
    with vite_server(project, "preview") as root:
        cpu_page.goto(root + NESTED_ROUTE)
        cpu_page.get_by_text("Ada").wait_for()


def test_the_micropip_sample_answers_on_webgpu_in_a_bare_pyodide_page(page, site, project):
    # Pyodide as npm ships it. It has no wheels, so NumPy and micropip come by the site's lock file.
    (project / "pyodide").symlink_to(ROOT / "node_modules/pyodide")
    (project / "index.html").write_text("<title>Notebook</title>")
    folder = site.publish(project) + "/"
    code = sample("python", "micropip").replace("https://example.org/", folder)
    assert "load()" in code
    page.goto(folder)
    output = page.evaluate(
        """async (code) => {
          const { loadPyodide } = await import("./pyodide/pyodide.mjs");
          const lockFileURL = new URL("rwkv/pyodide/pyodide-lock.json", location).href;
          const pyodide = await loadPyodide({ lockFileURL, packages: ["micropip"] });
          const lines = [];
          pyodide.setStdout({ batched: (line) => lines.push(line) });
          await pyodide.runPythonAsync(code);
          return lines;
        }""",
        code.replace("load()", "load(backend='webgpu')"),
    )
    assert "Ada" in output[-1]


def test_an_engine_reports_progress_and_refuses_calls_once_disposed(page, site):
    progress, codes, info = Script(page, site)("""
        const progress = [];
        const onProgress = (step) => progress.push(step);
        const engine = await createEngine({ backend: "webgpu", onProgress });
        const endless = { prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 } };
        const code = (promise) => promise.catch((error) => error.code);
        const stream = await engine.completions.create({ ...endless, stream: true });
        const calls = [code(Array.fromAsync(stream)), code(engine.completions.create(endless))];
        await Promise.all([engine.dispose(), engine.dispose()]);
        engine.interruptGenerate();
        calls.push(code(engine.tokenize("a")), code(engine.load()));
        return [progress, await Promise.all(calls), engine.info]""")
    assert (codes, info) == (["disposed"] * 4, None)
    for stage in ("python", "weights", "kernels"):
        shares = [step["done"] / step["total"] for step in progress if step["stage"] == stage]
        assert shares == sorted(shares) and shares[-1] == 1
    for worker in page.workers:
        with worker.expect_event("close"):
            pass


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("{ baseUrl: 'nowhere' }", "runtime: .*nowhere/rwkv-web-worker.js.*baseUrl"),
        ("{ baseUrl: site.replace('127.0.0.1', 'localhost') }", "runtime: .*own origin"),
        ("{ backed: 'cpu' }", "option: .*backed"),
        ("{ signal: AbortSignal.timeout(50) }", "23: "),
    ],
)
def test_a_start_that_cannot_succeed_says_why(cpu_client, options, outcome):
    message = cpu_client(
        f"return createEngine({options}).catch((e) => `${{e.code}}: ${{e.message}}`)"
    )
    assert re.match(outcome, message)


@pytest.mark.parametrize("name", ["pyodide.asm.wasm", "pyodide.asm.mjs"])
def test_a_missing_part_of_the_runtime_is_named(cpu_client, site, tmp_path, name):
    ignore = shutil.ignore_patterns(name)
    folder = site.publish(shutil.copytree(site.folder, tmp_path / "site", ignore=ignore))
    script = "return startEngine({ baseUrl }).catch((error) => [error.code, error.message])"
    code, message = cpu_client(script, baseUrl=folder)
    assert code == "runtime" and name in message


def test_a_crash_of_python_fails_the_calls_that_wait(page, site):
    script = Script(page, site)
    script("globalThis.engine = await createEngine({ backend: 'cpu' })")
    script("""
        const endless = { prompt: "a", max_tokens: 1e6, logit_bias: { 97: 100 }, stream: true };
        const stream = await engine.completions.create(endless);
        globalThis.outcome = Array.fromAsync(stream).catch((error) => error.code)""")
    # A trap inside a system call, here the clock, ends the interpreter.
    page.workers[0].evaluate("""() => {
        Date.now = performance.now = () => { throw new WebAssembly.RuntimeError("unreachable") };
    }""")
    later = "await engine.tokenize('a').catch((error) => error.code)"
    assert script(f"return [await outcome, {later}]", timeout=60) == ["runtime", "runtime"]
