"""Whole models' gradients against PyTorch's autograd in float64."""

from itertools import product

import numpy as np
import pytest

from rwkv_web.backends import base
from rwkv_web.formats.dtypes import BF16
from rwkv_web.models.parameters import Matrix
from tests.support.autograd import autograd
from tests.support.gradients import SHAPES, examples_of, gradients_of, opened
from tests.support.kernels import awkward_weights
from tests.support.repeats import by_default
from tests.support.running import distance, held_matrix, stored_as

LORA = {"method": "lora", "rank": 3, "alpha": 4.5}
# With chunks of 8: one input, a chunk less one, one chunk, one more, two chunks, and many.
LENGTHS = [10, 2, 8, 9, 17, 43]


async def check(runner, weights, examples, chunk, tolerance=1e-4, **options):
    trained, loss, got = await gradients_of(runner, examples, chunk, **options)
    expected_loss, expected = autograd(weights, trained, examples, runner.spec.head_size, 1.5)
    assert loss == pytest.approx(expected_loss, rel=tolerance / 10)
    errors = {name: distance(got[name], expected[name]) for name in expected}
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


@pytest.mark.parametrize(
    ("backend", "shape"),
    by_default(
        [("numpy", SHAPES[1]), ("cpu", SHAPES[0]), ("cpu", SHAPES[2]), ("webgpu", SHAPES[1])],
        product(["numpy", "cpu", "webgpu"], SHAPES),
    ),
    ids=str,
)
async def test_states_and_pairs_across_chunks(backend, shape):
    weights = awkward_weights(*shape)
    async with opened(weights, backend) as runner:
        await check(runner, weights, examples_of(LENGTHS), 8)
        await check(runner, weights, examples_of(LENGTHS), 8, **LORA)


@pytest.mark.parametrize("backend", by_default(["cpu", "card"], ["cpu", "webgpu", "card"]))
async def test_the_longest_chunks_on_a_bf16_model(backend):
    """Its FFN value matrices lie in strips on a GPU."""
    weights = awkward_weights("7", 32, 8, ffn=96)
    halves = {
        name: stored_as(x.view(np.uint16)[..., 1::2].copy().view(np.uint8), BF16, x.shape)
        for name, x in weights.items()
    }
    async with opened(halves, backend) as runner:
        await check(runner, weights, examples_of([70 if backend == "card" else 270]), 256)


@pytest.mark.parametrize("matrices", [["ffn.value"], ["att.value", "ffn.receptance"], ["att.gate"]])
async def test_a_choice_of_matrices(matrices):
    weights = awkward_weights("6", 24, 8)
    async with opened(weights, "cpu") as runner:
        trained, *_ = await gradients_of(runner, examples_of([2]), 8, **LORA, matrices=matrices)
        assert {".".join(name.split(".")[2:4]) for name in trained} == set(matrices)
        await check(runner, weights, examples_of([20]), 8, **LORA, matrices=matrices)


async def test_a_recurrence_that_nothing_trained_comes_before():
    weights = awkward_weights("7", 42, 14)
    async with opened(weights, "webgpu") as runner:
        await check(runner, weights, examples_of([20]), 8, **LORA, matrices=["ffn.value"])


@pytest.mark.parametrize("backend", by_default(["cpu"], ["cpu", "webgpu"]))
async def test_a_quantised_base_gives_the_gradients_of_its_own_weights(backend):
    weights = awkward_weights("7", 128, 32)
    async with opened(weights, backend, quant=["int8", "nf4"]) as runner:
        names = [each.name for each in runner.model.operands(Matrix) if not each.transposed]
        held = {name: await held_matrix(runner, name) for name in names}
        await check(runner, weights | held, examples_of([20]), 8, tolerance=2e-3)


async def test_matrices_that_lie_in_several_buffers(monkeypatch):
    monkeypatch.setattr(base, "LOGITS_BYTES", 100_000)  # to fit the small buffers
    weights = awkward_weights("7", 32, 8, vocab=2100)
    async with opened(weights, "webgpu", limit=200_000) as runner:
        assert len(runner.backend.weights.segments[runner.model.operands(Matrix)[-1]]) > 1
        await check(runner, weights, examples_of([30], 2100), 256)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
async def test_a_decay_of_zero_loses_no_gradient(backend):
    """Dividing by it, to get earlier states back, would."""
    weights = awkward_weights("6", 72, 24)
    for name in (name for name in weights if name.endswith("time_decay")):
        weights[name][..., ::2] = 6
    async with opened(weights, backend) as runner:
        await check(runner, weights, examples_of([20]), 8, **LORA)
