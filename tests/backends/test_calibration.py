"""The search for the fastest shapes: what it tries, for how long, and what it caches."""

import itertools
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from rwkv_web.backends.webgpu import calibration, search_record
from rwkv_web.backends.webgpu.device import open_device, timing
from rwkv_web.backends.webgpu.shaders import shapes
from tests.support.kernels import awkward_weights
from tests.support.running import all_logits, distance, logits_of, running, some_tokens
from tests.support.weights import random_weights

# In f16, so that its value matrix lies in strips.
WEIGHTS = {n: w.astype("f2") for n, w in awkward_weights("7", 32, 16, ffn=128, layers=1).items()}


@pytest.fixture
async def device(monkeypatch):
    monkeypatch.setattr(calibration, "MIN_BYTES", 0)
    device = await open_device()
    monkeypatch.setattr(device, "features", device.features)  # a test may lose the timestamps
    return device


async def chosen(weights=WEIGHTS):
    async with running(weights, "webgpu") as runner:
        return runner.backend.shapes


async def test_measured_shapes_are_cached_under_rwkv_web_cache(device, monkeypatch, download_cache):
    monkeypatch.setattr(calibration, "SAMPLES", 1)
    timed, measure = [], calibration.run_trial

    async def favour_small(executor, works, tried, field, *rest):
        timed.append(await measure(executor, works, tried, field, *rest))
        return getattr(tried, field).quads

    monkeypatch.setattr(calibration, "run_trial", favour_small)
    first, measurements = await chosen(), len(timed)
    assert first.one.quads == 1 and first not in (shapes.SOFTWARE, None)
    assert all(0 < seconds < np.inf for seconds in timed)
    assert await chosen() == first and len(timed) == measurements

    assert len(list(download_cache.rglob("*.json"))) == 1


@pytest.mark.parametrize(
    "stored",
    [
        b'{"one": 2, "many": 1}',  # as 0.1.0 wrote it, perhaps after a timestamp of zero
        b'{"version": 2, "choice": {"one": 2, "many": 1}}',
        b'{"version": 3, "choice": {"one": 99, "many": 0}, "tried": {"one": 2, "many": 1}}',
        b'{"version": 3, "choice": {"one": true, "many": 0}, "tried": {"one": 2, "many": 1}}',
        b'{"version": 3, "choice": {"one": 2, "many": 1}, "tried": {"one": -1, "many": 1}}',
        b'{"version": 4, "choice": {"one": 2, "many": 1}, "tried": {"one": 2, "many": 1}}',
        b"[]",
        b"\xff\0",
    ],
)
async def test_an_old_or_damaged_choice_is_replaced(device, monkeypatch, download_cache, stored):
    monkeypatch.setattr(calibration, "run_trial", mock.AsyncMock(return_value=1.0))
    assert await chosen() == shapes.SOFTWARE
    (file,) = download_cache.rglob("*.json")
    right = file.read_bytes()
    file.write_bytes(stored)
    assert await chosen() == shapes.SOFTWARE and file.read_bytes() == right


@pytest.mark.parametrize(
    "ticks",
    [(0, 0), (5000, 0), (0, 5000), (5000, 4000), (5000, 5000)],
    ids=["both zero", "no end", "no start", "backwards", "stuck"],
)
async def test_an_impossible_timestamp_wins_nothing(device, monkeypatch, ticks):
    """The default is the fastest by either clock, but its first rival's timestamps are broken."""
    pipelines, running_rival = device.pipelines, []

    def submit_timed(passes, buffer):
        rivals = [each.handle for shader, each in pipelines.items() if "QUADS = 1u" in shader.code]
        is_rival = any(passes[0][0].pipeline is handle for handle in rivals)
        running_rival.append(is_rival)
        device.write(buffer, 0, np.array((ticks if is_rival else (1, 101)) * len(passes), "u8"))
        return 1.0

    readings = (n * n for n in itertools.count())  # by the host's clock, each trial is slower
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: next(readings)))
    monkeypatch.setattr(device, "submit_timed", submit_timed)
    monkeypatch.setattr(device, "pace", mock.Mock(split=lambda work: [work], budget=1 << 31))
    monkeypatch.setattr(calibration, "MAX_SAMPLE_COMMANDS", 8)
    assert await chosen() == shapes.SOFTWARE
    assert any(running_rival) and not device.has_timestamps


@pytest.mark.full
async def test_a_card_can_end_with_another_choice_in_every_field(device, monkeypatch):
    """Each trial runs, is checked, and is then said to be faster than the one before."""
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(calibration, "BUDGET_SECONDS", np.inf)
    monkeypatch.setattr(calibration, "SAMPLES", 1)
    timed, measure = [], calibration.time_dispatches

    async def ever_faster(*arguments):
        timed.append(await measure(*arguments))
        return 0.5 ** len(timed)

    monkeypatch.setattr(calibration, "time_dispatches", ever_faster)
    options, tokens = dict(calibration.options_of(device)), some_tokens(20)
    del options["step"]  # only the idle search tries that
    async with running(WEIGHTS, "webgpu") as runner:
        last = {field: each[-1] for field, each in options.items()}
        assert runner.backend.shapes == replace(shapes.HARDWARE, **last)
        got = [await all_logits(runner, tokens, chunk) for chunk in (1, 4, 20)]
    assert len(timed) == sum(map(len, options.values())) and min(timed) > 0
    (expected,) = await logits_of(WEIGHTS, "cpu", tokens)
    assert all(distance(each, expected) < 1e-5 for each in got)


@pytest.mark.parametrize(("each", "count"), [(0.05, 34), (0.3, 8), (1.0, 2), (2.0, 1)])
async def test_the_search_ends_in_time_however_slow_the_compiler(device, monkeypatch, each, count):
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(device, "features", {"subgroups", "shader-f16"})
    fields = []
    clock = SimpleNamespace(perf_counter=lambda: each * len(fields))

    async def slow(executor, works, tried, field, *_):
        fields.append(field)
        return 1.0

    monkeypatch.setattr(calibration, "time", clock)
    monkeypatch.setattr(calibration, "run_trial", slow)
    assert await chosen() == await chosen() == shapes.HARDWARE
    assert len(fields) == count and clock.perf_counter() < 3
    assert fields[:8:2] == ["one", "many", "strips", "head"][: (count + 1) // 2]


async def test_choices_need_their_features(device, monkeypatch):
    monkeypatch.setattr(device, "software", False)
    monkeypatch.setattr(device, "features", set())
    options = calibration.options_of(device)
    assert "few" not in options
    assert not any(each.subgroups or each.half for each in (*options["one"], *options["many"]))


@pytest.mark.parametrize("fault", ["sums.yxzw * segment", "no such * segment"])
async def test_a_shape_that_the_driver_gets_wrong_is_never_chosen(device, monkeypatch, fault):
    pipelines, compile_rightly = device.pipelines, device.create_pipeline

    async def miscompile(shader):
        if shader.name == "matvec" and "QUADS = 1u" in shader.code:
            wrong = shader.code.replace("sums * segment", fault)
            return await compile_rightly(replace(shader, code=wrong))
        return pipelines.get(shader) or await compile_rightly(shader)

    async def favour_small(executor, works, dispatches, tokens):
        return 1.0 if "QUADS = 1u" in dispatches[0].shader.code else 2.0

    monkeypatch.setattr(device, "create_pipeline", miscompile)
    monkeypatch.setattr(device, "pipelines", {})
    monkeypatch.setattr(calibration, "time_dispatches", favour_small)
    async with running(WEIGHTS, "webgpu", shapes=shapes.SOFTWARE) as runner:
        trials = [each async for each in calibration.trials(runner.backend.inference)]
    assert ("one", 1, np.inf, False) in trials


@pytest.mark.parametrize(("fault", "is_chosen"), [("", True), ("+ 1u", False)])
async def test_a_faster_sampler_is_chosen_if_it_drafts_rightly(
    device, monkeypatch, fault, is_chosen
):
    pipelines, compile_rightly = device.pipelines, device.create_pipeline
    spread = shapes.DraftShape(3)

    async def compile_with_fault(shader):
        if shader.name == "draft_spread" and fault:
            wrong = shader.code.replace("Draft(token,", f"Draft(token {fault},")
            return await compile_rightly(replace(shader, code=wrong))
        if shader not in pipelines:
            pipelines[shader] = await compile_rightly(shader)
        return pipelines[shader]

    async def favour_spread(executor, works, dispatches, tokens):
        return 1.0 if dispatches[0].shader.name == "draft_spread" else 2.0

    monkeypatch.setattr(search_record, "SOFTWARE_CHOICES", {"draft": [spread]})
    monkeypatch.setattr(device, "create_pipeline", compile_with_fault)
    monkeypatch.setattr(device, "pipelines", {})
    monkeypatch.setattr(calibration, "time_dispatches", favour_spread)
    assert ((await chosen()).draft == spread) == is_chosen


async def test_a_remembered_shape_that_has_gone_wrong_gives_way_to_the_default(monkeypatch):
    device = await open_device()
    pipelines, compile_rightly = device.pipelines, device.create_pipeline
    remembered = replace(shapes.SOFTWARE, one=shapes.Shape("matvec", 2))

    async def recall(*_):
        return remembered

    async def miscompile(shader):
        if "THREADS = 2u" in shader.code:
            return await compile_rightly(replace(shader, code=shader.code.replace("+=", "-=")))
        return pipelines.get(shader) or await compile_rightly(shader)

    monkeypatch.setattr("rwkv_web.backends.webgpu.backend.choose_shapes", recall)
    monkeypatch.setattr(device, "create_pipeline", miscompile)
    monkeypatch.setattr(device, "pipelines", {})
    held = device.counts["buffer_bytes"]
    async with running(random_weights("4", layers=1, width=8), "webgpu") as runner:
        assert runner.backend.shapes == calibration.default_shapes(device)
    assert device.counts["buffer_bytes"] == held
