"""Chooses shapes by timing them on this adapter, with this model's own matrices."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu import choices
from rwkv_web.backends.webgpu.check import TOLERANCE, commands_of, kernel_error, noise
from rwkv_web.backends.webgpu.device import Device
from rwkv_web.backends.webgpu.dispatch import Dispatch
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.backends.webgpu.kernels import stage_dispatches
from rwkv_web.backends.webgpu.program import Loaded, Program, Work
from rwkv_web.backends.webgpu.shapes import (
    HARDWARE,
    HARDWARE_CHOICES,
    SOFTWARE,
    SOFTWARE_CHOICES,
    Choices,
    Shapes,
    Size,
)
from rwkv_web.backends.webgpu.timing import has_timestamps, time_each
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError
from rwkv_web.models.parameters import Memory

MIN_BYTES = 32 << 20  # a smaller model is quick in any shape
BUDGET_SECONDS = 2.5  # for a GPU's whole search, compiling included
SAMPLES = 3
GAIN = 0.95  # a choice must beat the best so far by more than noise
SIZE_OF: dict[str, Size] = {"few": "few", "many": "many"}  # other fields are timed on one token
ONE_IN_EIGHT = 0.42  # of `noise` is above this, as of a trained model's squared ReLU is above 0


class Trial(NamedTuple):
    field: str  # of Shapes
    option: int  # among `options_of`; 0 is the default
    seconds: float  # infinite if the adapter refuses the shape or gets it wrong
    leads: bool


def default_shapes(device: Device) -> Shapes:
    return SOFTWARE if device.software else HARDWARE


def options_of(device: Device) -> Choices:
    """For each field that has a choice here, the default and then the others."""
    options = {}
    for field, others in (SOFTWARE_CHOICES if device.software else HARDWARE_CHOICES).items():
        if offered := [e for e in others if getattr(e, "features", set()) <= device.features]:
            options[field] = [getattr(default_shapes(device), field), *offered]
    return options


async def choose_shapes(device: Device, loaded: Loaded, max_tokens: int) -> Shapes:
    shapes, options, spec = default_shapes(device), options_of(device), loaded.model.spec
    packs = set(loaded.packs.values())
    if sum(pack.nbytes for pack in packs) < MIN_BYTES:
        return shapes
    types = sorted({segment.recipe.dtype.name for pack in packs for segment in pack.segments})
    key = repr((device.name, spec.version, spec.width, types, options))
    best = await choices.recall(key)
    if not _is_choice(best, options):
        deadline = np.inf if device.software else time.perf_counter() + BUDGET_SECONDS
        program = Program(device, loaded, shapes, max_tokens, slots=1)
        try:
            best = dict.fromkeys(options, 0)
            best |= {t.field: t.option async for t in trials(program, deadline) if t.leads}
        finally:
            program.free()
        await choices.remember(key, best)
    chosen: dict[str, Any] = {field: options[field][best[field]] for field in options}
    return replace(shapes, **chosen)


def _is_choice(stored: object, options: Choices) -> bool:
    return isinstance(stored, dict) and all(
        type(stored.get(field)) is int and 0 <= stored[field] < len(shapes)
        for field, shapes in options.items()
    )


async def trials(program: Program, deadline: float = np.inf) -> AsyncIterator[Trial]:
    """The fields take turns. No trial starts that might, going by the slowest yet, end late."""
    options, best, slowest = options_of(program.device), dict[str, float](), 0.0
    works = {field: _works(program, field) for field in options}
    turns = zip_longest(*([(f, n) for n in range(1, len(options[f]))] for f in options if works[f]))
    for field, challenger in (pair for turn in turns for pair in turn if pair):
        for option in [challenger] if field in best else [0, challenger]:
            started = time.perf_counter()
            if started + slowest * (1 if option else 2) > deadline:
                return
            change: dict[str, Any] = {field: options[field][option]}
            shapes = replace(program.resources.shapes, **change)
            to_beat = GAIN * best.get(field, np.inf)
            seconds = await _seconds(program, works[field], shapes, field, to_beat)
            slowest = max(slowest, time.perf_counter() - started)
            if leads := seconds < to_beat or not option:
                best[field] = seconds
            yield Trial(field, option, seconds, leads)


def _works(program: Program, field: str) -> list[Work]:
    """What a field is timed on: the recurrence, or the products like a layer's last and largest.

    A GPU gets those of many layers, or it would find the weights in its cache. A software adapter
    has time for one layer only.
    """
    if field == "head":
        like = [work for work in program.body if _is_matrix_recurrence(work)][-1:]
    else:
        like = [work for work in program.body if work.products][-2:]
        if field != "many":
            like = [w for w in like if w.products and w.products.in_strips == (field == "strips")]
    kinds = [_kind(work) for work in like]
    works = [work for work in program.body if _kind(work) in kinds]
    return like if program.device.software or field == "many" else works[-32:]


def _is_matrix_recurrence(work: Work) -> bool:
    stages = work.source.stages if isinstance(work.source, Fused) else ()
    return any(stage.kind.per_head and stage.of(Memory) for stage in stages)


def _kind(work: Work) -> list[object]:
    return [(each.shader, each.variant) for each in work.dispatches.get("one", [])]


def _dispatches(program: Program, work: Work, shapes: Shapes, size: Size) -> list[Dispatch]:
    if work.products:
        return work.products.dispatches(shapes, size)
    assert isinstance(work.source, Fused)
    return [*stage_dispatches(work.source, replace(program.resources, shapes=shapes), work.counted)]


async def _seconds(
    program: Program, works: list[Work], shapes: Shapes, field: str, to_beat: float
) -> float:
    """A shape that would take the lead must pass the known-answer check first."""
    size = SIZE_OF.get(field, "one")
    tokens = {"one": 1, "few": 4, "many": 16 if program.device.software else 128}[size]
    lowered = [_dispatches(program, work, shapes, size) for work in works]
    dispatches = [dispatch for each in lowered for dispatch in each]
    try:
        await program.device.compile(dispatch.shader for dispatch in dispatches)
        seconds = await _timed(program, works, dispatches, min(tokens, program.tokens))
        # A default is checked with the whole program.
        if seconds < to_beat and shapes != program.resources.shapes:
            for work, each in [*zip(works, lowered, strict=True)][-2:]:
                if not await kernel_error(program, work, each) <= TOLERANCE:
                    return np.inf
    except (DeviceLostError, OutOfMemoryError):
        raise
    except DeviceError:
        return np.inf
    return seconds


async def _timed(
    program: Program, works: list[Work], dispatches: list[Dispatch], tokens: int
) -> float:
    device, step = program.device, Step(np.zeros(tokens, np.uint32), [Run(0, 0, tokens)])
    reads = (value for w in works if isinstance(w.source, Fused) for value in w.source.reads)
    for value in {program.resources.values[v].buffer: v for v in reads}.values():
        rows = np.maximum(noise((min(tokens, 8), value.width), 1) - np.float32(ONE_IN_EIGHT), 0)
        step.given[value] = np.resize(rows, (tokens, value.width))
    program.describe(step)
    commands = commands_of(program, dispatches, step)

    # Long beside the clock's grain, or else beside a read-back's delay.
    enough = 0.003 if has_timestamps(device) else 0.015
    repeats, samples = 1, list[float]()
    while len(samples) < SAMPLES and repeats * sum(samples[1:]) < 0.1:
        (seconds,) = await time_each(device, [commands * repeats])
        if seconds < enough and len(commands) * repeats < 512:
            repeats, samples = 4 * repeats, []
        else:
            samples.append(seconds / repeats)
    return min(samples)
