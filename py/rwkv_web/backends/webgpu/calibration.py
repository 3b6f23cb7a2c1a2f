"""Chooses tile shapes by timing them on this adapter, with this model's own matrices."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu import choices
from rwkv_web.backends.webgpu.check import TOLERANCE, commands_of, kernel_error
from rwkv_web.backends.webgpu.device import Device
from rwkv_web.backends.webgpu.program import Loaded, Program, Work
from rwkv_web.backends.webgpu.shapes import (
    HARDWARE,
    HARDWARE_CHOICES,
    SOFTWARE,
    SOFTWARE_CHOICES,
    Shape,
    Shapes,
    Size,
)
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError

MIN_BYTES = 32 << 20  # a smaller model is quick in any shape
SAMPLE_SECONDS = 0.02  # long beside a read-back's delay and a browser's coarse clock
SAMPLES = 3
GAIN = 0.95  # a choice must beat the default by more than noise


def default_shapes(device: Device) -> Shapes:
    return SOFTWARE if device.software else HARDWARE


async def choose_shapes(device: Device, loaded: Loaded, max_tokens: int) -> Shapes:
    shapes = default_shapes(device)
    packs = set(loaded.packs.values())
    if sum(pack.nbytes for pack in packs) < MIN_BYTES:
        return shapes
    options = {
        size: [shapes.of(size), *(s for s in others if device.subgroups or not s.subgroups)]
        for size, others in (SOFTWARE_CHOICES if device.software else HARDWARE_CHOICES).items()
    }
    types = sorted({segment.recipe.dtype.name for pack in packs for segment in pack.segments})
    key = repr((device.name, loaded.model.spec.width, types, options))
    best = await choices.recall(key)
    if not _is_choice(best, options):
        program = Program(device, loaded, shapes, max_tokens, slots=1)
        try:
            tokens = {"one": 1, "few": 4, "many": 16 if device.software else max_tokens}
            best = {size: await _fastest(program, options[size], tokens[size]) for size in options}
        finally:
            program.free()
        await choices.remember(key, best)
    chosen: dict[str, Any] = {size: options[size][best[size]] for size in options}
    return replace(shapes, **chosen)


def _is_choice(stored: object, options: dict[Size, list[Shape]]) -> bool:
    return isinstance(stored, dict) and all(
        type(stored.get(size)) is int and 0 <= stored[size] < len(shapes)
        for size, shapes in options.items()
    )


async def _fastest(program: Program, shapes: list[Shape], tokens: int) -> int:
    # The last two products of a layer are its largest. A GPU gets those of many layers, or it
    # would find the weights in its cache; a software adapter has time for one layer only.
    products = [work for work in program.body if work.products]
    last = products[-2:]
    alike = [work for work in products if _sizes(work) in map(_sizes, last)]
    works = last if program.device.software else alike[-32 if tokens <= 4 else -4 :]
    seconds = [await _seconds(program, works, shape, tokens) for shape in shapes]
    return int(np.argmin([GAIN * seconds[0], *seconds[1:]]))


def _sizes(work: Work) -> list[object]:
    return [dispatch.variant for dispatch in work.dispatches["one"]]


async def _seconds(program: Program, works: list[Work], shape: Shape, tokens: int) -> float:
    """For a multiplication, at best; infinite if the adapter refuses the shape or gets it wrong."""
    dispatches = [d for work in works if work.products for d in work.products.dispatches(shape)]
    try:
        await program.device.compile(dispatch.shader for dispatch in dispatches)
        for work in works[-2:]:  # the last may lie in strips, which have a kernel of their own
            assert work.products
            error = await kernel_error(program, work, work.products.dispatches(shape))
            if not error <= TOLERANCE:
                return np.inf
    except (DeviceLostError, OutOfMemoryError):
        raise
    except DeviceError:
        return np.inf

    step = Step(np.zeros(tokens, np.uint32), [Run(0, 0, tokens)])
    program.describe(step)
    commands, repeats = program.device.pace.split(commands_of(program, dispatches, step))[0], 1
    samples: list[float] = []
    while len(samples) < SAMPLES:
        recording = program.device.record(commands * repeats, [])
        try:
            started = time.perf_counter()
            await recording.run()
            elapsed = time.perf_counter() - started
        finally:
            recording.destroy()
        if elapsed < SAMPLE_SECONDS / 2 and repeats < 64:
            repeats *= 4
        else:
            samples.append(elapsed / repeats / sum(command.cost for command in commands))
    return min(samples)
