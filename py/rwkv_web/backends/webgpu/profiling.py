"""Where a step's time goes on the GPU, kernel by kernel."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass
from random import Random

import numpy as np

from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.webgpu.dispatch import counts_of
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.backends.webgpu.program import Program, Work
from rwkv_web.backends.webgpu.timing import has_timestamps, time_each
from rwkv_web.models.parameters import Memory
from rwkv_web.text.sampling import Sampler, Sampling

SECONDS = 0.5  # of rounds for each step: a browser's rounding of timestamps averages out
MAX_ROUNDS = 64
CHATTING = Sampling(top_p=0.5, presence_penalty=1)  # so the guess does what it does in a chat


@dataclass(frozen=True)
class KernelTime:
    """One kernel's work on the same matrices of every layer, in one step."""

    name: str
    dispatches: int
    seconds: float
    time_share: float
    moved_bytes: int  # weights read, skipped zeros included, and state read and written
    bandwidth_share: float  # those a second, over the copy rate


@dataclass(frozen=True)
class Profile:
    decode: list[KernelTime]  # the slowest first
    prefill: list[KernelTime]
    prefill_tokens: int
    timestamps: bool  # or else the host's clock timed each kernel, with the wait for it
    shapes: str


async def profile_of(running: Program, prompt: list[int], copy_bytes_per_s: float) -> Profile:
    """It runs a program of its own, and so leaves every sequence's state alone."""
    device, shapes = running.device, running.resources.shapes
    program = Program(device, running.loaded, shapes, running.tokens, slots=1)
    try:
        prefill = await _kernel_times(program, prompt, copy_bytes_per_s)
        decode = await _kernel_times(program, prompt[:1], copy_bytes_per_s)
    finally:
        program.free()
    return Profile(decode, prefill, len(prompt), has_timestamps(device), repr(shapes))


async def _kernel_times(program: Program, tokens: list[int], copy_rate: float) -> list[KernelTime]:
    step = Step(np.array(tokens, np.uint32), [Run(0, 0, len(tokens))], [len(tokens) - 1])
    counts, device = counts_of(step), program.device
    program.describe(step)
    program.guesser.follow(0, Sampler(CHATTING, Random(0)), 0)
    works = [work for work in program.works if work.dispatches]
    commands = [program.commands(work, counts) for work in works]
    kernels: dict[str, list[int]] = defaultdict(list)  # the places of each in `works`
    for place, work in enumerate(works):
        kernels[_name(program, work, counts[work.counted])].append(place)

    async def one_round() -> list[float]:
        # Timestamps keep the step's own order, and so its caches and its zeros.
        if has_timestamps(device):
            seconds = await time_each(device, commands)
            return [sum(seconds[place] for place in places) for places in kernels.values()]
        await device.run([command for each in commands for command in each])
        groups = [[c for place in places for c in commands[place]] for places in kernels.values()]
        return await time_each(device, groups)

    started, rounds = time.perf_counter(), [await one_round()]
    while time.perf_counter() - started < SECONDS and len(rounds) < MAX_ROUNDS:
        rounds.append(await one_round())
    means = np.mean(rounds[1:] or rounds, axis=0).tolist()
    found = []
    for (name, places), seconds in zip(kernels.items(), means, strict=True):
        moved = sum(_moved_bytes(program, works[place]) for place in places)
        dispatches = sum(len(commands[place]) for place in places)
        time_share, rate = (seconds / sum(means), moved / seconds) if seconds else (0.0, 0.0)
        found.append(KernelTime(name, dispatches, seconds, time_share, moved, rate / copy_rate))
    return sorted(found, key=lambda kernel: -kernel.seconds)


def _name(program: Program, work: Work, tokens: int) -> str:
    """As `matvec F16+Q4_K att.receptance +6`, for seven matrices."""
    size = program.resources.shapes.size_of(tokens) if work.products else "one"
    name = "+".join(dict.fromkeys(each.shader.name for each in work.dispatches[size]))
    if not (work.products and isinstance(work.source, Fused)):
        return name
    first, *others = work.source.matrices
    types = sorted({each.recipe.dtype.name for each in program.loaded.packs[first].segments})
    matrix = re.sub(r"^blocks\.\d+\.|\.weight$", "", first.name)
    return f"{name} {'+'.join(types)} {matrix}" + f" +{len(others)}" * bool(others)


def _moved_bytes(program: Program, work: Work) -> int:
    if not isinstance(fused := work.source, Fused):
        return 0
    if work.products:
        return program.loaded.packs[fused.matrices[0]].nbytes
    return sum(8 * memory.size for stage in fused.stages for memory in stage.of(Memory).values())
