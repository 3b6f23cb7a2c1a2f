"""Every kernel variant in Chromium, whose compiler refuses things that wgpu's accepts.

tests/backends/test_kernels.py runs the same checks natively, so most of these need `--full`.
"""

import numpy as np
import pytest

from tests.support import kernels
from tests.support.repeats import by_default


@pytest.fixture
def check(python):
    def call(name, *arguments):
        code = "from tests.support import kernels\nawait getattr(kernels, name)(*arguments)"
        return python(code, name=name, arguments=arguments)

    return call


@pytest.mark.parametrize(
    ("version", "width", "head_size"), by_default([("7", 42, 14)], kernels.AWKWARD)
)
def test_each_kernel_matches_its_reference(check, version, width, head_size):
    errors = check("reference_errors", version, width, head_size)
    assert len(errors) >= 5
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize(
    "index", by_default(kernels.DEFAULT_TILES[:1], range(len(kernels.TILE_SHAPES)))
)
def test_every_tile_shape_matches_the_reference(check, index):
    assert check("shape_error", index) < 1e-5


def test_the_default_recurrences_of_a_card_match_the_reference(check):
    errors = check("head_errors", "7", 42, 14, 2)
    assert len(errors) == 4 and all(each < 1e-5 for each in errors)


@pytest.mark.full
@pytest.mark.parametrize(("version", "width", "head_size"), kernels.HEADS)
def test_every_shape_of_the_recurrence_matches_the_reference(check, version, width, head_size):
    errors = check("head_errors", version, width, head_size)
    assert len(errors) == 2 * len(kernels.HEAD_SHAPES) and all(each < 1e-5 for each in errors)


def test_a_refused_shader_is_explained_and_fails_no_other_work(python):
    code = """
import asyncio
from rwkv_web.backends.webgpu.device import open_device
from rwkv_web.backends.webgpu.shaders.templates import Shader
device = await open_device()
compiling = device.create_pipeline(Shader("broken", "const a = no_such_name;", ()))
refusal, other = await asyncio.gather(compiling, device.run(), return_exceptions=True)
[str(refusal), isinstance(other, Exception)]
"""
    refusal, other_failed = python(code)
    assert "no_such_name" in refusal and not other_failed


@pytest.mark.full
@pytest.mark.parametrize("name", kernels.TYPE_NAMES)
def test_every_type_is_read_packed(check, name):
    assert all(error < 1e-5 for error in check("type_errors", name))


@pytest.mark.full
def test_edits_are_merged_in_order(check):
    assert check("merge_errors", "webgpu") < 1e-4


@pytest.mark.full
@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
@pytest.mark.parametrize("quant", ["int8", "nf4", "sf4"])
def test_quantisers_match_plain_numpy(check, quant, backend):
    assert check("misquantised", backend, quant) == 0


@pytest.mark.full
def test_activations_saturate(check):
    seen = check("saturated", "webgpu")
    np.testing.assert_allclose(seen["sigmoid"], [1, 1, 1, 0, 0, 0], atol=1e-7)
    decays = np.exp(-0.606531 / (1 + np.exp([-1, -1, -1, 1, 1, 1])))
    np.testing.assert_allclose(seen["decay_of_tanh"], decays, atol=1e-6)


DRAFT_CASES = [(16, 5001, 1), (4, 5001, 3), (4, 150, 1), (16, 5001, 16)]


@pytest.mark.parametrize(("norm_side", "vocab", "groups"), by_default(DRAFT_CASES[:2], DRAFT_CASES))
def test_the_gpu_drafts_what_the_sampler_draws(python, norm_side, vocab, groups):
    code = """
from tests.support import speculation
await speculation.draft_errors(side, vocab, 6, groups=groups)
"""
    found = python(code, side=norm_side, vocab=vocab, groups=groups)
    assert found["wrong"] <= 1 and found["of"] == 36 and found["mass"] < 1e-5


@pytest.mark.full
def test_speculative_decoding_changes_no_token_and_no_state(python):
    code = "from tests.support import speculation\nawait speculation.with_and_without(1500, 24)"
    found = python(code)
    assert found["differing"] == []
    assert found["rollbacks"][0] >= 2 and found["rollbacks"][1] == 0
