"""A change that is cancelled, however late, has changed nothing."""

import asyncio

import numpy as np
import pytest

import rwkv_web
from tests.support.adapters import keyed, random_pairs, random_state, save_st
from tests.support.weights import random_weights, save_pth

BASE = random_weights("7")
pytestmark = pytest.mark.parametrize("backend", ["cpu", "webgpu"])


@pytest.fixture
async def engine(tmp_path, backend):
    async with await rwkv_web.load(save_pth(BASE, tmp_path / "base.pth"), backend=backend) as one:
        yield one


async def test_adapters_cancelled_on_the_last_progress_event(engine, tmp_path):
    lora = [{"source": save_pth(keyed(random_pairs(BASE)), tmp_path / "lora.pth"), "alpha": 8}]
    info, logits = engine.info, await engine.logits([3, 14])
    final_stage = "weights" if info.backend == "cpu" else "kernels"

    def on_progress(stage, done, total):
        if (stage, done) == (final_stage, total):
            change.cancel()

    change = asyncio.create_task(engine.set_lora(lora, on_progress))
    with pytest.raises(asyncio.CancelledError):
        await change
    assert engine.info == info
    assert np.array_equal(await engine.logits([3, 14]), logits)


async def test_a_state_cancelled_as_soon_as_it_waits(engine, tmp_path):
    info = engine.info
    change = asyncio.create_task(engine.set_state(save_st(random_state(), tmp_path / "a.state")))
    await asyncio.sleep(0)
    assert change.cancel()
    with pytest.raises(asyncio.CancelledError):
        await change
    assert engine.info == info
