"""The manual's Python samples run. tests/browser/test_docs.py runs those in JavaScript."""

import ast
import inspect

import pytest

import rwkv_web
from tests.support.samples import ROOT, Sample, manual, samples_in, supply_files

PAGES = manual("python")


@pytest.mark.parametrize("name", PAGES)
async def test_the_samples_of_a_page_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"rwkv_web": rwkv_web, "engine": await rwkv_web.load(backend="cpu")}
    for sample in PAGES[name]:
        supply_files(sample.code, tmp_path)
        source = "\n" * (sample.line - 1) + sample.code  # A traceback then points into the page.
        code = compile(source, ROOT / name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, variables)):
            await running
    await variables["engine"].dispose()


def test_only_a_marker_with_a_reason_keeps_a_sample_from_running():
    lines = ["```sh", "ls", "```", "<!-- not run: it needs a GPU -->", "```python", "a", "```"]
    lines += ["<!-- not run: -->", "```js", "b", "```", "- A list", "  ```py", "  c", "  ```"]
    found = samples_in("page", "\n".join(lines))
    assert found == [Sample("page", 10, "js", "b\n"), Sample("page", 14, "python", "c\n")]
    assert "docs/python.md" in PAGES and "README.md" in manual("js")
