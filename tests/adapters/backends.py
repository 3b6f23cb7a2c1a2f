"""Which tests of adapters run on `webgpu` by default.

The back ends differ only in the kernels that merge and quantise, which know nothing of versions,
dialects or methods. So a few tests cover them, and the rest run there only with `--full`.
"""

import pytest

on_both_backends = pytest.mark.parametrize("backend", ["cpu", "webgpu"])


def for_versions(versions, on_webgpu):
    """Runs a test for each version on `cpu`, and by default for one of them on `webgpu`."""
    params = [pytest.param(version, "cpu") for version in versions]
    for version in versions:
        marks = [] if version == on_webgpu else [pytest.mark.full]
        params.append(pytest.param(version, "webgpu", marks=marks))
    return pytest.mark.parametrize(("version", "backend"), params)
