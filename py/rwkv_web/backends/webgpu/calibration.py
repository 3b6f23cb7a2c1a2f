"""Autotuning: chooses tile shapes by timing them on this adapter, with this model's matrices.

A first load tries as many options as it has time for. `idle_search` tries the rest.
"""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from itertools import zip_longest
from math import inf
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.backends.base import Capacity, Run, Step
from rwkv_web.backends.webgpu.compiler.dispatch import Dispatch
from rwkv_web.backends.webgpu.compiler.fusion import Fused, FusedModel
from rwkv_web.backends.webgpu.compiler.lowering import Work
from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.backends.webgpu.device.timing import time_each
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.known_answers import (
    TOLERANCE,
    commands_for,
    drafts_rightly,
    kernel_error,
    noise,
)
from rwkv_web.backends.webgpu.search_record import SearchRecord, default_shapes, options_of
from rwkv_web.backends.webgpu.shaders.rounding import power_of_two_below
from rwkv_web.backends.webgpu.shaders.shapes import Shapes, Size
from rwkv_web.backends.webgpu.speculation.drafter import Drafter
from rwkv_web.backends.webgpu.weights.packs import GpuWeights
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError
from rwkv_web.models.launch import Launch
from rwkv_web.models.plan import Phase

MIN_BYTES = 32 << 20  # a smaller model is quick in any shape
BUDGET_SECONDS = 2.5  # for the search in a first load on a GPU, compiling included
GAIN = 0.95  # a shape must beat the best so far by more than noise
MAX_TIMED_WORKS = 32
# The size of step that a field is timed in, where that is not one token.
SIZE_OF: dict[str, Size] = {"few": "few", "many": "many", "prompt_head": "many", "step": "many"}
FEW_TOKENS = 4
MIN_PROMPT_TOKENS = 64
SOFTWARE_PROMPT_TOKENS = 16
SUBMIT_SHARE = 0.25  # of a submit's budget, that a timed prompt may take

SAMPLES = 3
MAX_SAMPLING_SECONDS = 0.1  # after the first sample
MAX_SAMPLE_COMMANDS = 512
# A sample is repeated until it is long beside the clock's grain, or else a read-back's delay.
MIN_TIMESTAMP_SECONDS = 0.003
MIN_HOST_CLOCK_SECONDS = 0.015
# One value in eight of `noise` is above this, as one in eight is above 0 in a trained FFN.
SPARSE_THRESHOLD = 0.42


class Trial(NamedTuple):
    """The timing of one option."""

    field: str  # of Shapes
    option: int  # among `options_of`; 0 is the default
    seconds: float  # infinite if the adapter refuses the shape or gets it wrong
    leads: bool  # it is the best so far


def is_worth_a_search(weights: GpuWeights) -> bool:
    return weights.matrix_bytes >= MIN_BYTES


async def choose_shapes(
    device: Device, fused: FusedModel, weights: GpuWeights, capacity: Capacity
) -> Shapes:
    """The fastest shapes so far: from the cache, or else from a search that is then cached."""
    defaults = default_shapes(device)
    if not is_worth_a_search(weights):
        return defaults
    record = SearchRecord.blank(device, fused.model.spec, weights)
    if await record.read():
        return record.shapes

    executor = GpuExecutor(device, fused, weights, defaults, capacity._replace(slots=1))
    try:
        had_timestamps = device.has_timestamps
        record = await _search(executor)
        if had_timestamps and not device.has_timestamps:
            record = await _search(executor)  # the times of two clocks cannot be compared
    finally:
        executor.free()
    await record.write()
    return record.shapes


async def _search(executor: GpuExecutor) -> SearchRecord:
    device = executor.device
    deadline = inf if device.software else time.perf_counter() + BUDGET_SECONDS
    had_timestamps = device.has_timestamps
    record = SearchRecord.blank(device, executor.model.spec, executor.weights)
    async for trial in trials(executor, deadline):
        if device.has_timestamps != had_timestamps:
            break
        record.note(trial.field, trial.option, trial.leads)
    return record


async def trials(executor: GpuExecutor, deadline: float = inf) -> AsyncIterator[Trial]:
    """Time the options. No trial starts that might end late, going by the slowest so far."""
    options = options_of(executor.device)
    # A longer step needs larger buffers than this executor has, and is left to `idle_search`.
    works = {field: works_to_time(executor, field) for field in options if field != "step"}
    tokens: dict[str, int] = {}
    best: dict[str, float] = {}
    slowest = 0.0
    for field, option in _in_turns({f: len(options[f]) for f in works if works[f]}):
        is_default = option == 0
        started = time.perf_counter()
        # Timing a default is only of use if there is time for a challenger too.
        if started + slowest * (2 if is_default else 1) > deadline:
            return
        change: dict[str, Any] = {field: options[field][option]}
        shapes = replace(executor.shapes, **change)
        to_beat = GAIN * best.get(field, inf)
        if is_default:
            tokens[field] = tokens_to_time(executor, works[field], field)
        seconds = await run_trial(executor, works[field], shapes, field, tokens[field], to_beat)
        slowest = max(slowest, time.perf_counter() - started)
        leads = is_default or seconds < to_beat
        if leads:
            best[field] = seconds
        yield Trial(field, option, seconds, leads)


def _in_turns(counts: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Each field's next challenger in turn, with its default just before the first."""
    challengers = [[(field, n) for n in range(1, count)] for field, count in counts.items()]
    for turn in zip_longest(*challengers):
        for field, option in filter(None, turn):
            if option == 1:
                yield field, 0
            yield field, option


def works_to_time(executor: GpuExecutor, field: str) -> list[Work]:
    """What a field is timed on: the recurrence, or the products like a layer's last and largest.

    A GPU gets those of many layers, or it would find the weights in its cache. A software adapter
    has time for one layer only. The sampler is no part of the graph, and is given the work that
    writes its logits.
    """
    if field == "draft":
        return executor.parts[Phase.HEAD][-1:]
    body = executor.parts[Phase.BODY]
    if field in ("head", "prompt_head"):
        examples = [work for work in body if _scans_heads(work)][-1:]
    else:
        examples = [work for work in body if work.products][-2:]
        if SIZE_OF.get(field) != "many":  # only for many tokens do strips and rows share a shape
            in_strips = field == "strips"
            examples = [w for w in examples if w.products and w.products.in_strips == in_strips]
    if executor.device.software or SIZE_OF.get(field) == "many":
        return examples
    signatures = [_signature(work) for work in examples]
    return [work for work in body if _signature(work) in signatures][-MAX_TIMED_WORKS:]


def _scans_heads(work: Work) -> bool:
    if not isinstance(work.source, Fused):
        return False
    return any(kernel.launch is Launch.SCAN_PER_HEAD for kernel in work.source.lead.kind.kernels)


def _signature(work: Work) -> list[object]:
    """Equal for the same work in different layers."""
    return [(each.shader, each.variant) for each in work.dispatches.get("one", [])]


def multiplications_of(works: list[Work]) -> int:
    """The multiplications that these works' products take for each token."""
    return sum(each.multiplications for work in works for each in work.dispatches["one"])


def tokens_to_time(executor: GpuExecutor, works: list[Work], field: str) -> int:
    """The tokens in a trial. A prompt is a whole step's, or fewer on a slow device."""
    size = SIZE_OF.get(field, "one")
    if size != "many":
        return FEW_TOKENS if size == "few" else 1
    if executor.device.software:
        return SOFTWARE_PROMPT_TOKENS
    affordable = SUBMIT_SHARE * executor.device.pace.budget / max(1, multiplications_of(works))
    return min(executor.tokens, max(MIN_PROMPT_TOKENS, power_of_two_below(affordable)))


async def run_trial(
    executor: GpuExecutor,
    works: list[Work],
    shapes: Shapes,
    field: str,
    tokens: int,
    to_beat: float,
) -> float:
    """The seconds that `works` take in these shapes, or infinity if the device fails at them."""
    try:
        if field == "draft":
            return await _time_drafter(executor, Drafter(executor, shapes.draft))
        return await _time_works(
            executor, works, shapes, SIZE_OF.get(field, "one"), tokens, to_beat
        )
    except (DeviceLostError, OutOfMemoryError):
        raise
    except DeviceError:
        return inf


async def _time_works(
    executor: GpuExecutor,
    works: list[Work],
    shapes: Shapes,
    size: Size,
    tokens: int,
    to_beat: float,
) -> float:
    lowered = [work.in_other_shapes(executor.resources, shapes, size) for work in works]
    dispatches = [dispatch for each in lowered for dispatch in each]
    await executor.device.run()  # a buffer that did not fit fails here, and in no other's work
    await executor.device.compile(dispatch.shader for dispatch in dispatches)
    seconds = await time_dispatches(executor, works, dispatches, tokens)
    # A shape that would take the lead must give the right answers. The load checks a default.
    if seconds < to_beat and shapes != executor.shapes:
        for work, each in zip(works[-2:], lowered[-2:], strict=True):
            await executor.device.idle.pause()
            if not await kernel_error(executor, work, each) <= TOLERANCE:
                return inf
    return seconds


async def _time_drafter(executor: GpuExecutor, drafter: Drafter) -> float:
    await executor.device.run()  # as in `_time_works`
    await executor.device.compile([drafter.shader])
    if not await drafts_rightly(executor, drafter):  # which also leaves logits to time it on
        return inf
    return await time_dispatches(executor, [], drafter.dispatches, 1)


async def time_dispatches(
    executor: GpuExecutor, works: list[Work], dispatches: list[Dispatch], tokens: int
) -> float:
    """The least of a few samples, in seconds. Infinity if no clock could tell it from zero."""
    device = executor.device
    step = _sparse_step(executor, works, tokens)
    executor.describe(step)
    commands = commands_for(device, dispatches, step)

    repeats = 1
    samples: list[float] = []
    while len(samples) < SAMPLES and repeats * sum(samples[1:]) < MAX_SAMPLING_SECONDS:
        await device.idle.pause()
        (seconds,) = await time_each(device, [commands * repeats])
        long_enough = MIN_TIMESTAMP_SECONDS if device.has_timestamps else MIN_HOST_CLOCK_SECONDS
        if seconds < long_enough and len(commands) * repeats < MAX_SAMPLE_COMMANDS:
            repeats *= 4
            samples = []
        elif seconds == 0 and device.has_timestamps:  # hundreds of dispatches do take some time
            device.distrust_timestamps()
            samples = []
        else:
            samples.append(seconds / repeats)
    return min((sample for sample in samples if sample > 0), default=inf)


def _sparse_step(executor: GpuExecutor, works: list[Work], tokens: int) -> Step:
    """A step that fills each buffer which the works read with mostly zeros."""
    step = Step(np.zeros(tokens, np.uint32), [Run(0, 0, tokens)], outputs=[tokens - 1])
    reads = [v for work in works if isinstance(work.source, Fused) for v in work.source.reads]
    one_for_each_buffer = {executor.resources.values[value].buffer: value for value in reads}
    for value in one_for_each_buffer.values():
        rows = noise((min(tokens, 8), value.width), 1) - np.float32(SPARSE_THRESHOLD)
        step.given[value] = np.resize(np.maximum(rows, 0), (tokens, value.width))
    return step
