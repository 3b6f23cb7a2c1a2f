"""The kernels through wgpu. tests/browser/test_kernels.py runs the same checks in Chromium."""

import numpy as np
import pytest

from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.models import rwkv4
from rwkv_web.models.graph import stage
from tests.support import kernels
from tests.support.repeats import by_default
from tests.support.running import running

BACKENDS = ["cpu", "webgpu"]


@pytest.mark.parametrize(
    ("version", "width", "head_size"), by_default(kernels.ONE_OF_EACH, kernels.AWKWARD)
)
async def test_each_kernel_matches_its_reference(version, width, head_size):
    errors = await kernels.reference_errors(version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize(
    "index",
    by_default(
        [*kernels.DEFAULT_TILES, kernels.PAIRS_TILE, kernels.SPLIT_TILE],
        range(len(kernels.TILE_SHAPES)),
    ),
)
async def test_every_tile_shape_matches_the_reference(index):
    assert await kernels.shape_error(index) < 1e-5


@pytest.mark.parametrize(
    ("version", "width", "head_size", "count"),
    [
        ("7", 128, 64, 3),
        *[
            pytest.param(*each, len(kernels.HEAD_SHAPES), marks=pytest.mark.full)
            for each in kernels.HEADS
        ],
    ],
)
async def test_every_shape_of_the_recurrence_matches_the_reference(
    version, width, head_size, count
):
    errors = await kernels.head_errors(version, width, head_size, count)
    assert len(errors) == 2 * count and all(each < 1e-5 for each in errors)


@pytest.mark.parametrize("name", kernels.TYPE_NAMES)
async def test_every_type_is_decoded(name):
    assert await kernels.decoding_error(name) < 1e-6


@pytest.mark.parametrize("name", by_default(["Q4_K", "NF4"], kernels.TYPE_NAMES))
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


@pytest.mark.parametrize("cheap", [False, True])
async def test_a_stage_with_no_kernel_is_refused_at_load(monkeypatch, cheap):
    """One that is scheduled among the layer norm's fused stages is not skipped either."""

    @stage("out", cheap=cheap)
    def doubled(x):
        return 2 * x

    shifted, device = rwkv4.token_shift, await open_device()
    monkeypatch.setattr(rwkv4, "token_shift", lambda *given: [*map(doubled, shifted(*given))])
    held = device.counts["buffer_bytes"]
    with pytest.raises(NotImplementedError, match="no kernel for the stage doubled"):
        async with running(kernels.awkward_weights("4", 8, 0), "webgpu"):
            pass
    assert device.counts["buffer_bytes"] == held
