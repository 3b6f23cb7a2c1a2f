"""Our engine on native WebGPU, in the shapes that it settles on for this adapter."""

import time
from collections import defaultdict
from math import inf
from typing import NamedTuple

import rwkv_web
from bench.gpu.comparison.cases import SIZES, Case, NotMeasured, Rates
from rwkv_web.backends.webgpu.calibration import Trial, trials
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.idle_search import IdleSearch
from rwkv_web.backends.webgpu.search_record import SearchRecord, default_shapes
from rwkv_web.benchmark import Measurement
from rwkv_web.cli.commands.bench import profile_lines
from tests.support.running import distance, some_tokens

SEARCH_SECONDS = 10  # on a card, for each file
TOLERANCE = 1e-3  # of our logits, from the cpu back end's
CHECKED_TOKENS = some_tokens(20, vocab=65_000)  # enough for the kernels of a prompt


class NativeResult(NamedTuple):
    """A case's rates, and the lines that say where the time goes."""

    rates: Rates
    details: list[str]


async def measure(case: Case) -> NativeResult:
    # The shapes that a search finds are taken at the next load.
    async with await rwkv_web.load(case.path, backend="webgpu") as engine:
        timed = await _search_for_shapes(engine.loaded.runner.backend.inference)
    async with await rwkv_web.load(case.path, backend="webgpu") as engine:
        found = await engine.benchmark(
            case.prompt_tokens, case.reply_tokens, case.rounds, profile=True
        )
        details = [_bandwidth_line(found)]
        if case.size == SIZES[0]:  # a larger model has the same kernels
            details.append(await _check_logits(engine, case))
    assert found.profile
    details += [*profile_lines(found.profile), *_trial_lines(timed)]
    rates = Rates(found.decode_tokens_per_s.median, found.prefill_tokens_per_s.median)
    return NativeResult(rates, details)


async def _search_for_shapes(loaded: GpuExecutor) -> list[Trial]:
    """Do now what a user's engine does in its idle time, and cache the result as it does."""
    device = loaded.device
    deadline = inf if device.software else time.perf_counter() + SEARCH_SECONDS
    record = SearchRecord.blank(device, loaded.model.spec, loaded.weights)
    shapes = default_shapes(device)
    executor = GpuExecutor(device, loaded.fused, loaded.weights, shapes, loaded.capacity)
    try:
        timed = [trial async for trial in trials(executor, deadline)]
    finally:
        executor.free()
    for trial in timed:
        record.note(trial.field, trial.option, trial.leads)
    await record.write()
    if time.perf_counter() < deadline - SEARCH_SECONDS / 4:
        await IdleSearch(loaded).run()  # only this tries longer steps
    return timed


async def _check_logits(engine: rwkv_web.Engine, case: Case) -> str:
    got = await engine.logits(CHECKED_TOKENS)
    async with await rwkv_web.load(case.path, backend="cpu") as reference:
        error = distance(got, await reference.logits(CHECKED_TOKENS))
    if not error < TOLERANCE:
        raise NotMeasured(f"its logits are off by {error:.1e} on this adapter")
    return f"The logits lie {error:.1e} from the cpu back end's."


def _bandwidth_line(found: Measurement) -> str:
    share = found.read_bytes_per_s / found.copy_bytes_per_s
    return f"Decoding reads at {share:.0%} of a copy's {found.copy_bytes_per_s / 1e9:.0f} GB/s."


def _trial_lines(timed: list[Trial]) -> list[str]:
    by_field = defaultdict(list)
    for trial in timed:
        by_field[trial.field].append(f"{1000 * trial.seconds:.3f}")
    lines = ["\nThe choices that there was time for, in ms, from the default on:"]
    lines += [f"  {field}: {', '.join(times)}" for field, times in by_field.items()]
    return lines
