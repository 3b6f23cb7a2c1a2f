"""The forecast of speeds. bench/browser/forecast.py sets it beside real models."""

from types import SimpleNamespace

import pytest

import rwkv_web
from rwkv_web import forecasting
from rwkv_web.sources.catalogue import read_catalogue

ENTRIES = {entry["name"]: entry for entry in read_catalogue()["models"]}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
async def test_every_model_gets_a_speed_and_larger_ones_are_slower(backend):
    found = await rwkv_web.forecast(backend)
    assert (found.backend, found.tokens_per_s.keys()) == (backend, ENTRIES.keys())
    speeds = [found.tokens_per_s[name] for name in ENTRIES if ENTRIES[name]["recommended"]]
    assert speeds == sorted(set(speeds), reverse=True) and speeds[-1] > 0


async def test_a_device_of_known_speed_is_forecast_at_that_speed(monkeypatch):
    """On this clock a step takes 2 ms, and 10⁻¹⁰ s for each weight that it multiplies."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)

    async def load_on_the_clock(*arguments, **options):
        engine = await rwkv_web.load(*arguments, **options)
        runner = engine.loaded.runner
        real_step = runner.backend.step

        def step(work):
            clock.now += 0.002 + runner.model.multiplications / 1e10
            return real_step(work)

        monkeypatch.setattr(runner.backend, "step", step)
        return engine

    monkeypatch.setattr(forecasting, "time", clock)
    monkeypatch.setattr(forecasting, "load", load_on_the_clock)
    speeds = (await rwkv_web.forecast("cpu")).tokens_per_s
    # The 0.1B multiplies 141 million weights, and the 0.4B 383 million.
    assert speeds["g1-0.1b-q8"] == pytest.approx(1 / (0.002 + 0.0141), rel=0.01)
    assert speeds["g1-0.4b-q8"] == pytest.approx(1 / (0.002 + 0.0383), rel=0.01)


@pytest.mark.parametrize("wait", [0, 0.001, 0.015])
def test_a_slow_read_back_is_counted_once(wait):
    """A device that multiplies 10¹⁰ weights a second. The 0.4B model multiplies 383 million."""
    layer = 4 * 768**2 + 2 * 768 * 3072 + 8 * 768 * 64
    few, more = (wait + layers * layer / 1e10 for layers in (1, 5))
    seconds = forecasting.extrapolate(ENTRIES["g1-0.4b-q8"], few, more)
    assert seconds == pytest.approx(wait + 0.0383, rel=0.01)


def test_noise_gives_no_endless_or_negative_speed():
    assert 0.002 < forecasting.extrapolate(ENTRIES["g1-2.9b-q4"], 0.0021, 0.002) < 0.01
