"""Where a step's time goes on the GPU, kernel by kernel."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from random import Random

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu.compiler.dispatch import Counts
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.compiler.lowering import Work
from rwkv_web.backends.webgpu.device.base import Command, Device
from rwkv_web.backends.webgpu.device.timing import time_each
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.speculation.drafter import Drafter
from rwkv_web.text.sampling import Sampler, Sampling

SECONDS = 0.5  # of rounds for each step, so that a browser's rounding of timestamps averages out
MAX_ROUNDS = 64
CHAT_SAMPLING = Sampling(top_p=0.5, presence_penalty=1)  # the draft kernel then works as in a chat


@dataclass(frozen=True)
class KernelTime:
    """One kernel's work on the same matrices of every layer, in one step."""

    name: str
    dispatches: int
    seconds: float
    time_share: float
    moved_bytes: int  # weights read, skipped zeros included, and state read and written
    bandwidth_share: float  # those bytes a second, over the rate of a plain copy


@dataclass(frozen=True)
class Profile:
    """The kernels' times in one step of decoding, and in one of prefill."""

    decode: list[KernelTime]  # the slowest first
    prefill: list[KernelTime]
    prefill_tokens: int
    timestamps: bool  # or else the host's clock timed each kernel, with the wait for it
    shapes: str  # the kernels' tile shapes, as text


async def profile_of(inference: GpuExecutor, prompt: list[int], copy_bytes_per_s: float) -> Profile:
    """Profile on an executor of its own, which leaves every sequence's state alone."""
    executor = inference.with_slots(1)
    try:
        drafter = Drafter(executor)
        prefill = await _kernel_times(executor, drafter, prompt, copy_bytes_per_s)
        decode = await _kernel_times(executor, drafter, prompt[:1], copy_bytes_per_s)
    finally:
        executor.free()
    timestamps = executor.device.has_timestamps
    return Profile(decode, prefill, len(prompt), timestamps, repr(executor.shapes))


async def _kernel_times(
    executor: GpuExecutor, drafter: Drafter, tokens: list[int], copy_rate: float
) -> list[KernelTime]:
    step = Step(np.array(tokens, np.uint32), [Run(0, 0, len(tokens))], [len(tokens) - 1])
    counts = Counts.of(step)
    executor.describe(step)
    drafter.follow(0, Sampler(CHAT_SAMPLING, Random(0)), 0)
    works = [work for work in [*executor.works, drafter.kernel.work] if work.dispatches]
    commands = [executor.commands(work, counts) for work in works]
    kernels: dict[str, list[int]] = defaultdict(list)  # by name, their indices in `works`
    for index, work in enumerate(works):
        kernels[_name(executor, work, counts)].append(index)

    means = await _mean_seconds(executor.device, commands, list(kernels.values()))
    times = []
    for (name, indices), seconds in zip(kernels.items(), means, strict=True):
        moved = sum(_moved_bytes(executor, works[index]) for index in indices)
        kernel = KernelTime(
            name=name,
            dispatches=sum(len(commands[index]) for index in indices),
            seconds=seconds,
            time_share=seconds / sum(means) if seconds else 0.0,
            moved_bytes=moved,
            bandwidth_share=moved / seconds / copy_rate if seconds else 0.0,
        )
        times.append(kernel)
    return sorted(times, key=lambda kernel: kernel.seconds, reverse=True)


async def _mean_seconds(
    device: Device, commands: list[list[Command]], kernels: list[list[int]]
) -> list[float]:
    """The time of each kernel, which is given as indices into `commands`."""

    async def one_round() -> list[float]:
        if device.has_timestamps:  # these keep the step's order, and so its caches and its zeros
            seconds = await time_each(device, commands)
            return [sum(seconds[index] for index in indices) for indices in kernels]
        await device.run([command for each in commands for command in each])
        groups = [[each for index in indices for each in commands[index]] for indices in kernels]
        return await time_each(device, groups)

    had_timestamps = device.has_timestamps
    started = time.perf_counter()
    rounds = [await one_round()]
    while time.perf_counter() - started < SECONDS and len(rounds) < MAX_ROUNDS:
        rounds.append(await one_round())
    if device.has_timestamps != had_timestamps:  # they failed, so start again without them
        return await _mean_seconds(device, commands, kernels)
    means: list[float] = np.mean(rounds[1:] or rounds, axis=0).tolist()  # the first warms up
    return means


def _name(executor: GpuExecutor, work: Work, counts: Counts) -> str:
    """A work's name in the profile.

    For example `matvec F16+Q4_K att.receptance +6`, for seven matrices of two types.
    """
    dispatches = work.bound(executor.device, executor.shapes.size_of(counts[work.counted]))
    name = "+".join(dict.fromkeys(dispatch.shader.name for dispatch, _ in dispatches))
    if not (work.products and isinstance(work.source, Fused)):
        return name
    matrices = work.source.matrices
    types = sorted({executor.weights.segments[each][0].recipe.dtype.name for each in matrices})
    first = re.sub(r"^blocks\.\d+\.|\.weight$", "", matrices[0].name)
    name = f"{name} {'+'.join(types)} {first}"
    if len(matrices) > 1:
        name += f" +{len(matrices) - 1}"
    return name


def _moved_bytes(executor: GpuExecutor, work: Work) -> int:
    fused = work.source
    if not isinstance(fused, Fused):
        return 0
    if work.products:
        segments = (each for matrix in fused.matrices for each in executor.weights.segments[matrix])
        return sum(each.rows * each.layout.row_bytes for each in segments)
    return sum(2 * 4 * memory.size for memory in fused.memories)  # read and written
