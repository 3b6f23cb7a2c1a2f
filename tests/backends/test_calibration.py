"""The search for the fastest shapes: what it tries, for how long, and what it remembers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rwkv_web.backends.webgpu import calibration, shapes
from rwkv_web.backends.webgpu.opening import open_device
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, logits_of, running, some_tokens
from tests.support.weights import random_weights

# In f16, so that its value matrix lies in strips.
WEIGHTS = {n: w.astype("f2") for n, w in awkward_weights("7", 32, 16, ffn=128, layers=1).items()}


@pytest.fixture
async def device(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(calibration, "MIN_BYTES", 0)
    return await open_device()


async def chosen(weights=WEIGHTS):
    async with running(weights, "webgpu") as runner:
        return runner.backend.shapes


async def test_measured_shapes_are_remembered(device, monkeypatch, tmp_path):
    timed, measure = [], calibration._seconds

    async def favour_small(program, works, tried, field, to_beat):
        timed.append(await measure(program, works, tried, field, to_beat))
        return getattr(tried, field).quads

    monkeypatch.setattr(calibration, "_seconds", favour_small)
    first, measurements = await chosen(), len(timed)
    assert first.one.quads == 1 and first not in (shapes.SOFTWARE, None)
    assert all(0 < seconds < np.inf for seconds in timed)
    assert await chosen() == first and len(timed) == measurements

    (stored,) = tmp_path.rglob("*.json")
    stored.write_text('{"one": 99}')
    assert await chosen() == first and len(timed) == 2 * measurements


async def test_a_card_can_end_with_another_choice_in_every_field(device, monkeypatch):
    """Each trial runs, is checked, and is then said to be faster than the one before."""
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(calibration, "BUDGET_SECONDS", np.inf)
    monkeypatch.setattr(calibration, "SAMPLES", 1)
    timed, measure = [], calibration._timed

    async def ever_faster(*arguments):
        timed.append(await measure(*arguments))
        return 0.5 ** len(timed)

    monkeypatch.setattr(calibration, "_timed", ever_faster)
    options, tokens = calibration.options_of(device), some_tokens(20)
    async with running(WEIGHTS, "webgpu") as runner:
        last = {field: each[-1] for field, each in options.items()}
        assert runner.backend.shapes == replace(shapes.HARDWARE, **last)
        got = [await all_logits(runner, tokens, chunk) for chunk in (1, 4, 20)]
    assert len(timed) == sum(map(len, options.values())) and min(timed) > 0
    (expected,) = await logits_of(WEIGHTS, "cpu", tokens)
    assert all(distance(each, expected) < 1e-5 for each in got)


@pytest.mark.parametrize(("each", "count"), [(0.1, 18), (0.3, 8), (1.0, 2), (2.0, 1)])
async def test_the_search_ends_in_time_however_slow_the_compiler(device, monkeypatch, each, count):
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(device, "features", {"subgroups", "shader-f16"})
    fields = []
    clock = SimpleNamespace(perf_counter=lambda: each * len(fields))

    async def slow(program, works, tried, field, to_beat):
        fields.append(field)
        return 1.0

    monkeypatch.setattr(calibration, "time", clock)
    monkeypatch.setattr(calibration, "_seconds", slow)
    assert await chosen() == await chosen() == shapes.HARDWARE
    assert len(fields) == count and clock.perf_counter() < 3
    assert fields[:8:2] == ["one", "many", "strips", "head"][: -(-count // 2)]


async def test_choices_need_their_features(device, monkeypatch):
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(device, "features", set())
    options = calibration.options_of(device)
    assert "few" not in options
    assert not any(each.subgroups or each.half for each in (*options["one"], *options["many"]))


@pytest.mark.parametrize("fault", ["sums.yxzw * segment", "no such * segment"])
async def test_a_shape_that_the_driver_gets_wrong_is_never_chosen(device, monkeypatch, fault):
    pipelines, compile_rightly = device._pipelines, device.create_pipeline

    async def miscompile(shader):
        if shader.name == "matvec" and "QUADS = 1u" in shader.code:
            wrong = shader.code.replace("sums * segment", fault)
            return await compile_rightly(replace(shader, code=wrong))
        return pipelines.get(shader) or await compile_rightly(shader)

    async def favour_small(program, works, dispatches, tokens):
        return 1.0 if "QUADS = 1u" in dispatches[0].shader.code else 2.0

    monkeypatch.setattr(device, "create_pipeline", miscompile)
    monkeypatch.setattr(device, "_pipelines", {})
    monkeypatch.setattr(calibration, "_timed", favour_small)
    async with running(WEIGHTS, "webgpu", shapes=shapes.SOFTWARE) as runner:
        trials = [each async for each in calibration.trials(runner.backend.program)]
    assert ("one", 1, np.inf, False) in trials


async def test_a_remembered_shape_that_has_gone_wrong_gives_way_to_the_default(monkeypatch):
    device = await open_device()
    pipelines, compile_rightly = device._pipelines, device.create_pipeline
    remembered = replace(shapes.SOFTWARE, one=shapes.Shape("matvec", 2))

    async def recall(*_):
        return remembered

    async def miscompile(shader):
        if "THREADS = 2u" in shader.code:
            return await compile_rightly(replace(shader, code=shader.code.replace("+=", "-=")))
        return pipelines.get(shader) or await compile_rightly(shader)

    monkeypatch.setattr("rwkv_web.backends.webgpu.backend.choose_shapes", recall)
    monkeypatch.setattr(device, "create_pipeline", miscompile)
    monkeypatch.setattr(device, "_pipelines", {})
    held = device.counts["buffer_bytes"]
    async with running(random_weights("4", layers=1, width=8), "webgpu") as runner:
        assert runner.backend.shapes == calibration.default_shapes(device)
    assert device.counts["buffer_bytes"] == held
