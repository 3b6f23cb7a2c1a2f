"""Every kernel variant in Chromium, whose compiler refuses things that wgpu's accepts."""

import numpy as np
import pytest

from tests.support import kernels


@pytest.fixture
def check(python):
    def call(name, *arguments):
        code = "from tests.support import kernels\nawait getattr(kernels, name)(*arguments)"
        return python(code, name=name, arguments=arguments)

    return call


@pytest.mark.parametrize(("version", "width", "head_size"), kernels.AWKWARD)
def test_each_kernel_matches_its_twin(check, version, width, head_size):
    errors = check("twin_errors", version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize("index", range(len(kernels.TILE_SHAPES)))
def test_every_tile_shape_matches_the_twin(check, index):
    assert check("shape_error", index) < 1e-5


@pytest.mark.parametrize(("version", "width", "head_size"), kernels.HEADS)
def test_every_shape_of_the_recurrence_matches_the_twin(check, version, width, head_size):
    errors = check("head_errors", version, width, head_size)
    assert len(errors) == 2 * len(kernels.HEAD_SHAPES) and all(each < 1e-5 for each in errors)


@pytest.mark.parametrize("name", kernels.TYPE_NAMES)
def test_every_type_is_read_packed(check, name):
    assert all(error < 1e-5 for error in check("type_errors", name))


def test_edits_are_merged_in_order(check):
    assert check("merge_errors", "webgpu") < 1e-4


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
@pytest.mark.parametrize("quant", ["int8", "nf4", "sf4"])
def test_quantisers_match_plain_numpy(check, quant, backend):
    assert check("misquantised", backend, quant) == 0


def test_activations_saturate(check):
    seen = check("saturated", "webgpu")
    np.testing.assert_allclose(seen["sigmoid"], [1, 1, 1, 0, 0, 0], atol=1e-7)
    decays = np.exp(-0.606531 / (1 + np.exp([-1, -1, -1, 1, 1, 1])))
    np.testing.assert_allclose(seen["decay_of_tanh"], decays, atol=1e-6)


@pytest.mark.parametrize(("norm_side", "vocab"), [(4, 150), (16, 5001)])
def test_the_gpu_guesses_what_the_sampler_draws(python, norm_side, vocab):
    code = "from tests.support import guessing\nawait guessing.guess_errors(side, vocab, 6)"
    found = python(code, side=norm_side, vocab=vocab)
    assert found["wrong"] <= 1 and found["of"] == 36 and found["mass"] < 1e-5


def test_running_ahead_changes_no_token_and_no_state(python):
    found = python("from tests.support import guessing\nawait guessing.ahead_and_not(1500, 24)")
    assert found["differing"] == []
    assert found["taken_back"][0] >= 2 and found["taken_back"][1] == 0
