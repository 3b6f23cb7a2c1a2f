"""Neither CPU path skips a stage. test_kernels.py has the GPU's refusal."""

import pytest

from rwkv_web.models import rwkv4
from rwkv_web.models.graph import stage
from tests.support.gradients import opened
from tests.support.running import all_logits, distance
from tests.support.weights import random_weights


@pytest.mark.quick
async def test_the_kernels_refuse_a_new_stage_and_numpy_runs_its_reference(monkeypatch):
    @stage("out")
    def doubled(x):
        return 2 * x

    weights = random_weights("4")
    twice = {
        name: x * 2 if name.endswith(("key.weight", "receptance.weight", "att.value.weight")) else x
        for name, x in weights.items()
    }
    async with opened(twice, "cpu") as runner:
        expected = await all_logits(runner, [1, 2, 3])

    shifted = rwkv4.token_shift
    monkeypatch.setattr(rwkv4, "token_shift", lambda *given: [*map(doubled, shifted(*given))])
    async with opened(weights, "numpy") as runner:
        assert distance(await all_logits(runner, [1, 2, 3]), expected) < 1e-5
    with pytest.raises(NotImplementedError, match="no kernel for the stage doubled"):
        async with opened(weights, "cpu"):
            pass
