"""The forecast of speeds. bench/forecast.py sets it beside real models."""

import pytest

import rwkv_web
from rwkv_web import forecasting
from rwkv_web.sources.catalogue import read_catalogue

ENTRIES = {entry["name"]: entry for entry in read_catalogue()["models"]}


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
async def test_every_model_gets_a_speed_and_larger_ones_are_slower(backend):
    found = await rwkv_web.forecast(backend)
    assert (found.backend, found.tokens_per_s.keys()) == (backend, ENTRIES.keys())
    speeds = [found.tokens_per_s[name] for name in ENTRIES if ENTRIES[name]["recommended"]]
    assert speeds == sorted(set(speeds), reverse=True) and speeds[-1] > 0


@pytest.mark.parametrize("wait", [0, 0.001, 0.015])
def test_a_slow_read_back_is_counted_once(wait):
    """A device that multiplies 10¹⁰ weights a second. The 0.4B model multiplies 383 million."""
    layer = 4 * 768**2 + 2 * 768 * 3072 + 8 * 768 * 64
    few, more = (wait + layers * layer / 1e10 for layers in (1, 5))
    seconds = forecasting.extrapolate(ENTRIES["g1-0.4b-q8"], few, more)
    assert seconds == pytest.approx(wait + 0.0383, rel=0.01)


def test_noise_gives_no_endless_or_negative_speed():
    assert 0.002 < forecasting.extrapolate(ENTRIES["g1-2.9b-q4"], 0.0021, 0.002) < 0.01
