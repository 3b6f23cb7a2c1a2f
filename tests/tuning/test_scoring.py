"""Scoring on the back end, against the logits of the official package."""

import numpy as np
import pytest
import torch

from rwkv_web.models.hooks import Hook
from rwkv_web.tuning.scoring import open_scorer
from tests.support.gradients import examples_of
from tests.support.oracle import official_logits
from tests.support.running import running
from tests.support.weights import random_weights

IDLE_HOOK = Hook("att.output", lambda values: None)


@pytest.mark.parametrize(
    ("backend", "version", "hooks"),
    [("cpu", version, ()) for version in ("4", "5.2", "6", "7", "7a")]
    + [("webgpu", "4", ()), ("webgpu", "7a", ()), ("cpu", "7", [IDLE_HOOK])],
)
async def test_each_scored_token_has_its_loss(backend, version, hooks):
    weights = random_weights(version)
    _, example = examples_of([2, 300 if backend == "cpu" else 90])
    logs = torch.tensor(official_logits(weights, example.tokens.tolist())).log_softmax(1).numpy()
    at = np.flatnonzero(example.scored)
    first_half = example.slice(0, 51)
    second_half = example.slice(50, len(example.tokens))

    async with running(weights, backend, hooks=hooks) as runner, open_scorer(runner) as scorer:
        whole = [some async for some in scorer.score(example)]
        parts = [some async for some in scorer.score(first_half)]
        parts += [some async for some in scorer.score(second_half, continued=True)]

    assert np.concatenate([some.positions for some in whole]).tolist() == at.tolist()
    for got in (whole, parts):
        _, losses, best = map(np.concatenate, zip(*got, strict=True))
        np.testing.assert_allclose(losses, -logs[at - 1, example.tokens[at]], atol=2e-4)
        assert best.tolist() == logs[at - 1].argmax(1).tolist()
