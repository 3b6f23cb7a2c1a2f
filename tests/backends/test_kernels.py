"""The kernels through wgpu. tests/browser/test_kernels.py runs the same checks in Chromium."""

import numpy as np
import pytest

from tests.support import kernels

BACKENDS = ["cpu", "webgpu"]


@pytest.mark.parametrize(("version", "width", "head_size"), kernels.AWKWARD)
async def test_each_kernel_matches_its_twin(version, width, head_size):
    errors = await kernels.twin_errors(version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize("index", range(len(kernels.TILE_SHAPES)))
async def test_every_tile_shape_matches_the_twin(index):
    error = await kernels.shape_error(index)
    if error is None:
        pytest.skip("this adapter has no subgroups")
    assert error < 1e-5


@pytest.mark.parametrize("name", kernels.TYPE_NAMES)
async def test_every_type_is_read_packed(name):
    assert all(error < 1e-5 for error in await kernels.type_errors(name))


@pytest.mark.parametrize("backend", BACKENDS)
async def test_edits_are_merged_in_order(backend):
    assert await kernels.merge_errors(backend) < 1e-4


@pytest.mark.parametrize("backend", BACKENDS)
async def test_activations_saturate(backend):
    seen = await kernels.saturated(backend)
    np.testing.assert_allclose(seen["sigmoid"], [1, 1, 1, 0, 0, 0], atol=1e-7)
    decays = np.exp(-0.606531 / (1 + np.exp([-1, -1, -1, 1, 1, 1])))
    np.testing.assert_allclose(seen["decay_of_tanh"], decays, atol=1e-6)
