"""Each kernel's time, with the GPU's timestamps and without."""

import time

import numpy as np
import pytest

import rwkv_web
from rwkv_web.backends.webgpu.device import open_device
from tests.support.weights import random_weights, save_pth

pytestmark = pytest.mark.filterwarnings("ignore:This model has a vocabulary")


@pytest.mark.parametrize("timestamps", [True, False])
async def test_a_profile_accounts_for_a_step(monkeypatch, tmp_path, timestamps):
    device = await open_device()
    if not timestamps:
        monkeypatch.setattr(device, "features", device.features - {"timestamp-query"})
    weights = random_weights("7", layers=6, width=64, head_size=32, ffn=256, vocab=512)
    path = save_pth(weights, tmp_path / "m.pth")
    async with await rwkv_web.load(path, backend="webgpu") as engine:
        expected = await engine.logits([1, 2, 3], chunk=1)
        async with engine.loaded.runner.sequence() as sequence:
            await sequence.predict([1])
            before = device.counts["dispatches"]
            await sequence.predict([2])
            dispatches, started = device.counts["dispatches"] - before, time.perf_counter()
            found = await engine.benchmark(9, 1, 1, profile=True)
            elapsed = time.perf_counter() - started
            np.testing.assert_array_equal(await sequence.predict([3]), expected)
        assert (await engine.benchmark(1, 1, 1)).profile is None

    profile = found.profile
    assert profile.timestamps == timestamps and profile.prefill_tokens == 9
    for kernels in (profile.decode, profile.prefill):
        seconds = [kernel.seconds for kernel in kernels]
        assert seconds == sorted(seconds, reverse=True) and 0 < seconds[-1] < sum(seconds) < elapsed
        assert sum(kernel.dispatches for kernel in kernels) == dispatches + 1  # and the draft
        assert sum(kernel.time_share for kernel in kernels) == pytest.approx(1)
    named = {kernel.name: kernel for kernel in profile.decode}
    assert named["delta_rule"].moved_bytes == 6 * 2 * (64 * 32 * 4)  # read and written
    key = named["matvec BF16 ffn.key"]
    assert (key.dispatches, key.moved_bytes) == (6, 6 * 256 * 64 * 2)
    assert key.bandwidth_share == pytest.approx(
        key.moved_bytes / key.seconds / found.copy_bytes_per_s
    )
