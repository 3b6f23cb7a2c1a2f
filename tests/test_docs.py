"""The manual's Python samples print what it shows. tests/browser/test_docs.py has JavaScript's."""

import ast
import inspect

import pytest

import rwkv_web
from tests.support.samples import ROOT, Sample, manual, samples_in, supply_files

pytestmark = pytest.mark.quick

PAGES = manual("python")


async def run(sample, variables):
    source = "\n" * (sample.line - 1) + sample.code  # A traceback then points into the page.
    code = compile(source, ROOT / sample.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, variables)
    if inspect.iscoroutine(result):
        await result


@pytest.mark.parametrize("name", PAGES)
async def test_the_samples_of_a_page_run_in_order(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    variables = {"rwkv_web": rwkv_web, "engine": await rwkv_web.load(backend="cpu")}
    for sample in PAGES[name]:
        supply_files(sample.code, tmp_path)
        await run(sample, variables)
        sample.check_output(capsys.readouterr().out)
    await variables["engine"].dispose()


def test_only_a_marker_with_a_reason_keeps_a_sample_from_running():
    lines = ["```sh", "ls", "```", "<!-- not run: it needs a GPU -->", "```python", "a", "```"]
    lines += ["<!-- not run: -->", "```js", "b", "```", "- A list", "  ```py", "  c", "  ```"]
    found = samples_in("page", "\n".join(lines))
    assert found == [Sample("page", 10, "js", "b\n"), Sample("page", 14, "python", "c\n")]
    assert "docs/python.md" in PAGES and "docs/embedding.md" in manual("js")


def test_output_that_differs_or_is_not_shown_fails():
    shown, silent = samples_in("page", "```py\na\n```\n\n```text\n1 ...\n3\n```\n```py\nb\n```")
    shown.check_output("1 2\n3\n")
    silent.check_output("")
    for sample, printed in [(shown, "1 2\n4"), (shown, ""), (silent, "1")]:
        with pytest.raises(AssertionError):
            sample.check_output(printed)
