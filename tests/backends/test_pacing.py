"""Submits are bounded by measured time."""

from types import SimpleNamespace

import numpy as np
import pytest

from rwkv_web.backends.webgpu.device import base, native, open_device, pacing
from tests.support.running import distance, logits_of, running, some_tokens
from tests.support.weights import random_weights


@pytest.mark.parametrize("rate", [3e9, 2e10, 5e11, 4e13])
def test_the_budget_settles_near_a_fifth_of_a_second(rate):
    pace, times = pacing.Pace(), []
    for _ in range(12):
        times.append(pace.budget / rate + 0.004)
        pace.note(pace.budget, times[-1])
    assert times[0] < 1  # the cautious start, even on a GPU as slow as a CPU core
    assert max(times[1:]) < 0.3 and min(times[6:]) > 0.09


@pytest.mark.quick
def test_one_frozen_moment_does_not_ruin_the_budget():
    pace = pacing.Pace()
    pace.note(1000, 60)
    assert pace.budget == pacing.FIRST_BUDGET // 8
    pace.note(pace.budget, 0.002)
    assert pace.budget == pacing.FIRST_BUDGET


async def test_a_slow_gpu_gets_short_submits_and_the_same_logits(monkeypatch):
    """The clock is made up: this GPU multiplies 10 million times a second, and then 4 million."""
    weights, tokens = random_weights("7", layers=6, width=32, head_size=8), some_tokens(400, 100)
    (expected,) = await logits_of(weights, "cpu", tokens)
    device, gpu = await open_device(), SimpleNamespace(rate=1e7, now=0, times=[])
    submit = native.NativeRecording.submit

    def timed(recording, repeats):
        gpu.times.append(recording.cost / gpu.rate)
        gpu.now += int(1e9 * gpu.times[-1])
        return submit(recording, repeats)

    monkeypatch.setattr(native.NativeRecording, "submit", timed)
    clock = SimpleNamespace(perf_counter_ns=lambda: gpu.now, perf_counter=lambda: gpu.now / 1e9)
    monkeypatch.setattr(base, "time", clock)
    monkeypatch.setattr(pacing, "MIN_BUDGET", 1)
    monkeypatch.setattr(pacing, "FIRST_BUDGET", 1 << 17)
    monkeypatch.setattr(device, "pace", pacing.Pace())
    async with running(weights, "webgpu") as runner, runner.sequence() as sequence:
        first = await sequence.predict(tokens[:200])
        fast, gpu.times, gpu.rate = gpu.times, [], 4e6
        second = await sequence.predict(tokens[200:])
    assert 0.1 < max(fast) <= 0.2
    assert sum(seconds > 0.3 for seconds in gpu.times) <= 3 and max(gpu.times[-8:]) <= 0.3
    assert distance(np.array([first, second]), expected[[199, 399]]) < 1e-5
