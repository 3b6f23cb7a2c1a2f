"""Python as the worker starts it."""

import pytest

from tests.support.browser import PythonError


def test_numpy_works_from_bytecode(python):
    code = """
        import numpy as np
        noise = np.random.default_rng(0).random(4)
        [np.linalg.norm([3, side]), np.sort(noise)[0] == noise.min(), np.__file__[-4:]]
    """
    assert python(code, side=4) == [5, True, ".pyc"]


def test_the_engine_is_imported_from_bytecode(python):
    code = """
        import importlib.util, pathlib, rwkv_web.errors
        header = pathlib.Path(rwkv_web.errors.__cached__).read_bytes()[:8]
        header == importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little")
    """
    assert python(code)


def test_a_failing_snippet_fails_its_test(python):
    with pytest.raises(PythonError, match="ZeroDivisionError"):
        python("import asyncio; await asyncio.sleep(0); 1 / 0")


def test_only_the_webgpu_browser_has_an_adapter(client, cpu_client):
    probe = "return Boolean(await navigator.gpu?.requestAdapter())"
    assert (client(probe), cpu_client(probe)) == (True, False)


def test_tasks_do_not_switch_stacks(python):
    assert python("from pyodide.ffi import can_run_sync; can_run_sync()") is False
