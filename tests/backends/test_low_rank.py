"""A LoRA in inference, beside a base that stays frozen and packed."""

from dataclasses import replace

import numpy as np
import pytest

from rwkv_web import Hook
from rwkv_web.checkpoint.edits import Blend, LowRank
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.low_rank import separable_edits, with_edits_beside
from rwkv_web.models.parameters import Matrix
from tests.support.gradients import opened
from tests.support.kernels import awkward_weights
from tests.support.oracle import official_logits
from tests.support.repeats import by_default
from tests.support.running import all_logits, distance, held_matrix, some_tokens

TOKENS = some_tokens(11)
MODELS = [("7", 42, 14), ("6", 72, 24), ("4", 70, 0), ("5.2", 18, 6), ("7a", 48, 16)]


def random_lora(weights, names, seed=0, rank=3, scale=1.5):
    """Its edits, and the weights with it merged in float64."""
    random, edits, merged = np.random.default_rng(seed), {}, dict(weights)
    for name in names:
        rows, columns = weights[name].shape
        up = random.normal(0, 0.3, (rows, rank)).astype(np.float32)
        down = random.normal(0, columns**-0.5, (rank, columns)).astype(np.float32)
        edits[name] = (LowRank(Tensor.of(up), Tensor.of(down), scale),)
        merged[name] = (weights[name] + scale * up.astype(float) @ down).astype(np.float32)
    return edits, merged


def multiplied(model, weights):
    """The names of the two-axis tensors that the model multiplies by, the head included."""
    matrices = [each for stage in model.stages if stage.reads for each in stage.of(Matrix).values()]
    return list(dict.fromkeys(each.name for each in matrices if weights[each.name].ndim == 2))


def unmerged(model, weights):
    """With every edit beside its matrix that can be, packed or not."""
    return with_edits_beside(model, weights, separable_edits(model, weights))


async def with_lora(runner, base_model, edits, hooks=()):
    model, weights = unmerged(base_model, replace(runner.weights, edits=edits))
    return await runner.replace(model, weights, hooks, runner.initial_state)


@pytest.mark.parametrize(
    ("backend", "shape"),
    [("numpy", MODELS[0])]
    + [("cpu", each) for each in MODELS]
    + by_default(
        [("webgpu", MODELS[0]), ("webgpu", MODELS[1])],
        [(backend, each) for backend in ("webgpu", "card") for each in MODELS],
    ),
    ids=str,
)
async def test_a_lora_on_every_matrix_matches_the_merged_model(backend, shape):
    weights = awkward_weights(*shape)
    async with opened(weights, backend) as base:
        edits, merged = random_lora(weights, multiplied(base.model, weights))
        runner = await with_lora(base, base.model, edits)
        assert not runner.weights.edits  # nothing was left to merge
        expected = official_logits(merged, TOKENS)
        for chunk in (None, 1):
            assert distance(await all_logits(runner, TOKENS, chunk), expected) < 1e-5
    assert distance(official_logits(weights, TOKENS), expected) > 0.1


@pytest.mark.parametrize(("backend", "tolerance"), [("cpu", 3e-4), ("webgpu", 1e-5)])
async def test_a_quantised_base_stays_as_it_is_from_one_lora_to_the_next(backend, tolerance):
    """Beside quantised weights, the CPU's kernels round activations to 16 bits."""
    weights = awkward_weights("7", 128, 32, ffn=256, layers=1)
    async with opened(weights, backend, quant="nf4") as runner:
        model, base_bytes = runner.model, runner.backend.weight_bytes
        names = [each.name for each in model.operands(Matrix) if not each.transposed][1:-1]
        quantised = weights | {name: await held_matrix(runner, name) for name in names}
        for seed in (0, 1):  # two of the same shapes
            edits, merged = random_lora(quantised, names, seed, rank=4)
            loaded = []
            changed, factors = unmerged(model, replace(runner.weights, edits=edits))
            runner = await runner.replace(
                changed, factors, (), runner.initial_state, lambda *news, to=loaded: to.append(news)
            )
            factor_bytes = sum(recipe.nbytes for recipe in factors.factors.values())
            assert {total for stage, _, total in loaded if stage == "weights"} == {factor_bytes}
            assert runner.backend.weight_bytes == base_bytes + factor_bytes
            got = await all_logits(runner, TOKENS)
            assert distance(got, official_logits(merged, TOKENS)) < tolerance


@pytest.mark.quick
async def test_stacked_loras_hooks_and_edits_that_must_be_merged():
    weights = awkward_weights("7", 42, 14)
    key, value = "blocks.1.ffn.key.weight", "blocks.0.att.value.weight"
    first, merged = random_lora(weights, [key, value, "emb.weight"])
    second, merged = random_lora(merged, [key], seed=1, rank=5, scale=-0.5)
    merged[value] = 0.5 * merged[value]
    edits = first | {
        key: first[key] + second[key],
        value: (*first[value], Blend(Tensor.of(weights[value]), keep=0.5, scale=0)),
    }
    seen = []
    hooks = (Hook("ffn.activation", lambda values: seen.append(values["k"]), layers=[1]),)
    async with opened(weights, "cpu") as base:
        runner = await with_lora(base, base.model, edits, hooks)
        assert runner.weights.edits.keys() == {value, "emb.weight"}
        assert distance(await all_logits(runner, TOKENS), official_logits(merged, TOKENS)) < 1e-5
    async with opened(merged, "cpu", hooks=hooks) as runner:
        await all_logits(runner, TOKENS)
    assert distance(*seen) < 1e-5
