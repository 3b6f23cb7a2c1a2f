"""Every version against the official `rwkv` package, on both back ends."""

from functools import cache

import numpy as np
import pytest

from rwkv_web import Hook
from tests.support.kernels import AWKWARD, ONE_OF_EACH, awkward_weights
from tests.support.oracle import official_logits
from tests.support.repeats import by_default
from tests.support.running import distance, logits_of, some_tokens

pytestmark = pytest.mark.parametrize(
    "backend", [pytest.param("cpu", marks=pytest.mark.quick), "webgpu"]
)

EVERY_VERSION = [*ONE_OF_EACH, ("5.0", 24, 8), ("5.2", 32, 32)]


@cache
def reference(version, width, head_size):
    weights = awkward_weights(version, width, head_size)
    tokens = some_tokens(301)
    return weights, tokens, official_logits(weights, tokens)


@pytest.mark.parametrize(("version", "width", "head_size"), by_default(EVERY_VERSION, AWKWARD))
async def test_every_position_of_a_long_prompt(backend, version, width, head_size):
    weights, tokens, expected = reference(version, width, head_size)
    (whole,) = await logits_of(weights, backend, tokens)
    assert distance(whole, expected) < 1e-5
    assert distance(whole[-1], expected[-1]) < 1e-5
    for got in await logits_of(weights, backend, tokens[:23], chunks=(1, 3, 10)):
        assert distance(got, expected[:23]) < 1e-5


@pytest.mark.parametrize("first_value_residual", [False, True])
async def test_four_different_low_rank_widths(backend, first_value_residual):
    ranks = {"w": 33, "a": 5, "v": 17, "g": 70}
    weights = awkward_weights("7", 40, 8, ranks=ranks, first_value_residual=first_value_residual)
    tokens = some_tokens(12)
    for got in await logits_of(weights, backend, tokens, chunks=(None, 1)):
        assert distance(got, official_logits(weights, tokens)) < 1e-5


@pytest.mark.parametrize(("version", "width", "head_size"), [("6", 72, 24), ("7", 40, 8)])
async def test_a_residual_past_the_range_of_f16(backend, version, width, head_size):
    weights = awkward_weights(version, width, head_size, layers=12)
    for name in weights:
        if name.endswith(("att.output.weight", "ffn.value.weight")):
            weights[name] = weights[name] * 2**14
    tokens, peaks = some_tokens(12), []
    hook = Hook("ffn.output", lambda values: peaks.append(np.abs(values["x"]).max()), layers=[11])
    (got,) = await logits_of(weights, backend, tokens, hooks=[hook])
    assert max(peaks) > 65504
    assert distance(got, official_logits(weights, tokens)) < 1e-4


async def test_a_head_shorter_than_the_embedding(backend):
    weights = awkward_weights("7", 40, 8)
    tokens = some_tokens(9)
    expected = official_logits(weights, tokens)[:, :37]
    (got,) = await logits_of(
        weights | {"head.weight": weights["head.weight"][:37]}, backend, tokens
    )
    assert distance(got, expected) < 1e-5
