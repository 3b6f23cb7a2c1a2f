"""Times dispatches, by the GPU's own clock where it offers one."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rwkv_web.backends.webgpu.device import MAX_PASSES, QUERY_RESOLVE, Arena, Command, Device, Span


class TimedPass(NamedTuple):
    commands: Sequence[Command]
    cost: int


def has_timestamps(device: Device) -> bool:
    return "timestamp-query" in device.features


async def time_each(device: Device, groups: Sequence[Sequence[Command]]) -> list[float]:
    """Run these in order, and return each one's seconds.

    Browsers round timestamps to about 0.1 ms. Without them a time includes the wait for its end.
    """
    parts = [device.pace.split(commands) for commands in groups]
    passes = [TimedPass(each, sum(c.cost for c in each)) for part in parts for each in part]
    seconds = iter(await (_stamped if has_timestamps(device) else _awaited)(device, passes))
    return [sum(next(seconds) for _ in part) for part in parts]


async def _stamped(device: Device, passes: list[TimedPass]) -> list[float]:
    arena, seconds = Arena(device), list[float]()
    try:
        ticks = arena.buffer(16 * MAX_PASSES, QUERY_RESOLVE)
        while rest := passes[len(seconds) :]:
            submit = device.pace.split(rest[:MAX_PASSES])[0]
            started = time.perf_counter()
            tick = device.stamp([each.commands for each in submit], ticks)
            data = await device.run(reads=[Span(ticks, 0, 16 * len(submit))])
            device.pace.note(sum(each.cost for each in submit), time.perf_counter() - started)
            spans = np.diff(data.view(np.int64).reshape(-1, 2)).ravel()
            seconds += (spans.clip(0) * tick).tolist()  # a GPU may reset its clock
    finally:
        arena.free()
    return seconds


async def _awaited(device: Device, passes: list[TimedPass]) -> list[float]:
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
