"""The search for shapes goes on in idle time, and leaves requests alone."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest

from rwkv_web.backends.webgpu import calibration, idle_search, search_record
from rwkv_web.backends.webgpu.device import idle, open_device
from rwkv_web.backends.webgpu.device.base import memory_error
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.shaders.shapes import SOFTWARE, HeadShape, Shape, StepShape
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, running, some_tokens

WEIGHTS = awkward_weights("7", 32, 16, ffn=128, layers=1)
TOKENS = some_tokens(20)
# Shapes that are quick to compile here.
CHOICES = {
    "one": (Shape("matvec", 16), Shape("matvec", 16, quads=4)),
    "prompt_head": (HeadShape(parts=2, slices=2, staged=4),),
    "step": (StepShape(512), StepShape(1024)),
}
ALL_TRIED = {field: len(others) for field, others in CHOICES.items()}


@pytest.fixture
async def device(monkeypatch):
    """A card whose loads have no time for a search, and which is soon idle."""
    device = await open_device()
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(device, "features", device.features)
    monkeypatch.setattr(device, "idle", idle.IdleQueue())
    monkeypatch.setattr(search_record, "HARDWARE", SOFTWARE)
    monkeypatch.setattr(search_record, "HARDWARE_CHOICES", CHOICES)
    monkeypatch.setattr(calibration, "MIN_BYTES", 0)
    monkeypatch.setattr(calibration, "BUDGET_SECONDS", -1)
    monkeypatch.setattr(idle, "IDLE_SECONDS", 0.02)
    monkeypatch.setattr(idle, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(idle_search, "MAX_STEP_MEMORY", np.inf)
    return device


@pytest.fixture
def cached(download_cache):
    def read():
        (file,) = download_cache.rglob("*.json")
        return json.loads(file.read_text())

    return read


@pytest.fixture
def last_options_win(monkeypatch):
    """Trials are lowered, compiled and checked, but their times are made up."""

    async def seconds(executor, works, dispatches, tokens):
        code = dispatches[0].shader.code
        return 1e-7 if "QUADS = 4u" in code or "STAGED" in code else 1e-6

    monkeypatch.setattr(calibration, "time_dispatches", seconds)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.005)


async def test_the_next_load_takes_what_was_found(device, cached, last_options_win):
    async with running(WEIGHTS, "webgpu") as runner:
        assert not any(cached()["tried"].values())
        before = await all_logits(runner, TOKENS)
        await until(lambda: cached()["tried"] == ALL_TRIED)
        assert runner.backend.shapes == SOFTWARE
        np.testing.assert_array_equal(await all_logits(runner, TOKENS), before)
    async with running(WEIGHTS, "webgpu") as runner:
        last = {field: others[-1] for field, others in CHOICES.items()}
        assert runner.backend.shapes == replace(SOFTWARE, **last)
        assert runner.backend.inference.tokens == 1024
        assert distance(await all_logits(runner, TOKENS), before) < 1e-5


async def test_real_trials_between_tokens_change_no_bit(device, cached, monkeypatch):
    monkeypatch.setattr(calibration, "SAMPLES", 1)
    monkeypatch.setattr(calibration, "MAX_SAMPLE_COMMANDS", 1)
    async with running(WEIGHTS, "webgpu") as runner:
        expected = await all_logits(runner, TOKENS[:6], chunk=1)
        async with runner.sequence() as sequence:
            for done, token in enumerate(TOKENS[:6]):
                await until(lambda done=done: sum(cached()["tried"].values()) >= done)
                np.testing.assert_array_equal(await sequence.predict([token]), expected[done])


async def test_a_request_waits_for_no_trial_and_a_later_visit_goes_on(device, cached, monkeypatch):
    trials, never = [], asyncio.Event()

    async def endless_after_the_first_option(executor, works, shapes, field, *_):
        if field != "one":
            trials.append(field)
            await never.wait()
        return 1.0

    monkeypatch.setattr(calibration, "run_trial", endless_after_the_first_option)
    held = device.counts["buffer_bytes"]
    async with running(WEIGHTS, "webgpu") as runner:
        await until(lambda: len(trials) == 1)
        assert len(await all_logits(runner, TOKENS)) == len(TOKENS)
        await until(lambda: len(trials) == 2)  # it was cancelled, and has begun again
    await until(lambda: not device.idle.is_running)
    assert device.counts["buffer_bytes"] == held
    assert cached()["tried"] == {"one": 1, "prompt_head": 0, "step": 0}

    never.set()
    async with running(WEIGHTS, "webgpu"):
        await until(lambda: cached()["tried"] == ALL_TRIED)
    assert not any(cached()["choice"].values())


@pytest.mark.parametrize("limit", ["MAX_STEP_MEMORY", "MAX_STEP_SECONDS"])
async def test_longer_steps_need_memory_and_speed(
    device, cached, last_options_win, monkeypatch, limit
):
    monkeypatch.setattr(idle_search, limit, 1e-9)
    async with running(WEIGHTS, "webgpu"):
        await until(lambda: cached()["tried"] == ALL_TRIED)
    assert cached()["choice"] == {"one": 2, "prompt_head": 1, "step": 0}


async def test_a_load_with_no_room_for_longer_steps_takes_the_usual(device, monkeypatch):
    async def recall(*_):
        return replace(SOFTWARE, step=StepShape(1024))

    async def compile_if_small(executor):
        if executor.tokens > 256:
            raise memory_error()
        await compile_shaders(executor)

    compile_shaders = GpuExecutor.compile_shaders
    monkeypatch.setattr("rwkv_web.backends.webgpu.backend.choose_shapes", recall)
    monkeypatch.setattr(GpuExecutor, "compile_shaders", compile_if_small)
    async with running(WEIGHTS, "webgpu") as runner:
        assert runner.backend.shapes == SOFTWARE


async def test_an_option_that_fills_the_device_is_not_tried_again(device, cached, monkeypatch):
    async def too_large(*_):
        raise memory_error()

    monkeypatch.setattr(calibration, "run_trial", too_large)
    async with running(WEIGHTS, "webgpu") as runner:
        await until(lambda: cached()["tried"]["one"] == 1 and not device.idle.is_running)
        assert len(await all_logits(runner, TOKENS)) == len(TOKENS)
    assert sum(cached()["tried"].values()) == 1 and not any(cached()["choice"].values())
