"""Times dispatches: by the GPU's timestamps where they work, or else by the host's clock."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rwkv_web.backends.webgpu.device.base import (
    MAX_TIMED_PASSES,
    QUERY_RESOLVE,
    Arena,
    Command,
    Device,
    Span,
)

PASS_BYTES = 16  # two 64-bit timestamps: a pass's start and its end


class TimedPass(NamedTuple):
    """Commands that are timed together, and their cost in multiplications."""

    commands: Sequence[Command]
    cost: int


async def time_each(device: Device, groups: Sequence[Sequence[Command]]) -> list[float]:
    """Run these groups in order, and return each one's seconds.

    Browsers round timestamps to about 0.1 ms. Without timestamps, a time includes the wait for its
    end. A device that gives an impossible timestamp is timed without them from then on.
    """
    split_groups = [device.pace.split(commands) for commands in groups]
    passes = [
        TimedPass(commands, sum(command.cost for command in commands))
        for group in split_groups
        for commands in group
    ]
    seconds = await _by_timestamps(device, passes) if device.has_timestamps else None
    if seconds is None:
        device.distrust_timestamps()
        seconds = await _by_host_clock(device, passes)
    remaining = iter(seconds)
    return [sum(next(remaining) for _ in group) for group in split_groups]


async def _by_timestamps(device: Device, passes: list[TimedPass]) -> list[float] | None:
    """The seconds of each pass, by the GPU's timestamps.

    None if a timestamp is zero, as wgpu's often are on macOS, or if time runs backwards.
    """
    arena = Arena(device)
    seconds: list[float] = []
    try:
        ticks = arena.buffer(PASS_BYTES * MAX_TIMED_PASSES, QUERY_RESOLVE)
        while len(seconds) < len(passes):
            submit = device.pace.split(passes[len(seconds) :][:MAX_TIMED_PASSES])[0]
            started = time.perf_counter()
            tick_seconds = device.submit_timed([each.commands for each in submit], ticks)
            data = await device.run(reads=[Span(ticks, 0, PASS_BYTES * len(submit))])
            device.pace.note(sum(each.cost for each in submit), time.perf_counter() - started)
            starts, ends = data.view(np.uint64).reshape(-1, 2).T
            if not (tick_seconds > 0 and starts.all() and (ends >= starts).all()):
                return None
            seconds += ((ends - starts) * tick_seconds).tolist()
    finally:
        arena.free()
    return seconds


async def _by_host_clock(device: Device, passes: list[TimedPass]) -> list[float]:
    seconds = []
    for each in passes:
        recording = device.record(each.commands, [])
        try:
            started = time.perf_counter()
            await recording.run()
            seconds.append(time.perf_counter() - started)
        finally:
            recording.destroy()
    return seconds
