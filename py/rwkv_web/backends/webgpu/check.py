"""The known-answer check: each path through each pipeline that a model will use, against NumPy.

Drivers do miscompile kernels, and the result would be fluent nonsense. The check runs the real
dispatches on the real weights, with made-up inputs for more tokens than one tile takes. It compares
the first two tiles of each matrix and the last, so every thread and every edge has a part.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Run, Step, max_outputs
from rwkv_web.backends.cpu.kernels import Held
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.twins import twin_of
from rwkv_web.backends.webgpu.device import Command
from rwkv_web.backends.webgpu.dispatch import OUTPUTS, Dispatch, counts_of
from rwkv_web.backends.webgpu.fusion import Fused
from rwkv_web.backends.webgpu.guessing import GUESS
from rwkv_web.backends.webgpu.program import Program, Work
from rwkv_web.errors import KnownAnswerError
from rwkv_web.models.mixer import Point
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.text.sampling import Sampler, Sampling

PERIOD = 5  # made-up tokens repeat after so many, which no tile does, to spare NumPy most of them
TOLERANCE = 1e-3  # rounding gives about 1e-6, and one wrong thread of 256 about 0.05


@dataclass(frozen=True)
class Sample:
    """Some rows of a matrix. The products of the others are NaN, and are not compared."""

    rows: int
    parts: dict[int, PackedMatrix]  # by first row

    def multiply(self, x: Floats) -> Floats:
        out = np.full((min(len(x), PERIOD), self.rows), np.nan, np.float32)
        for first, part in self.parts.items():
            out[:, first : first + len(part.data)] = part.multiply(x[:PERIOD])
        return out[np.arange(len(x)) % PERIOD]

    def take(self, rows: NDArray[Any] | slice) -> Floats:
        return self.parts[0].take(rows)


async def check_program(program: Program, progress: Callable[[int, int], object]) -> None:
    """Check what this device has not passed yet."""
    checked = program.device.checked
    cases = {
        (dispatch.shader, dispatch.variant): (work, dispatches)
        for work in program.works
        for dispatches in work.dispatches.values()
        for dispatch in dispatches
        if (dispatch.shader, dispatch.variant) not in checked and not isinstance(work.source, Point)
    }
    for done, (key, (work, dispatches)) in enumerate(cases.items(), 1):
        error = await (kernel_error if work.source else outline_error)(program, work, dispatches)
        if not error <= TOLERANCE:
            raise KnownAnswerError(
                f"The GPU ({program.device.name}) failed the known-answer check: it computes the "
                f"kernel {key[0].name} wrongly, with a relative error of {error:.2g}. Update the "
                "browser and the graphics driver, or use the cpu back end."
            )
        checked.add(key)
        progress(done, len(cases))


async def kernel_error(
    program: Program, work: Work, dispatches: list[Dispatch], lengths: list[int] | None = None
) -> float:
    """The largest relative error in what `work` writes, in a sample or on runs of these lengths."""
    device, resources, fused = program.device, program.resources, work.source
    assert isinstance(fused, Fused)
    await device.compile(dispatch.shader for dispatch in dispatches)
    most = program.tokens
    most = max_outputs(program.loaded.model, most) if work.counted == OUTPUTS else most
    rows = sum(matrix.rows for matrix in fused.matrices)
    tile = rows if lengths else rows // sum(d.x for d in dispatches) if work.products else 64
    samples = {matrix: await _sample(program, matrix, tile) for matrix in fused.matrices}
    lengths = lengths or [min(dispatches[0].per + (1 if work.products else 8), most)]
    ids = min((len(sample.parts[0].data) for sample in samples.values()), default=1)
    step = _made_up_step(lengths, ids)
    for seed, value in enumerate(fused.reads, 1):
        step.given[value] = noise((PERIOD, value.width), seed)[np.arange(sum(lengths)) % PERIOD]
    memories = [memory for stage in fused.stages for memory in stage.of(Memory).values()]
    state = {m.name: np.abs(noise((len(lengths), *m.shape), 0)) for m in memories}

    program.describe(step)
    for name, array in state.items():
        device.write(resources.memories[name], 0, array)
    written = resources.values[fused.stored[0]].span(sum(lengths))
    device.write(written.buffer, 0, np.zeros(written.size, np.uint8))  # of an earlier case's answer
    reads = [written, *(program.state(memory, 0, len(lengths)) for memory in memories)]
    data = await device.run(commands_of(program, dispatches, step), reads)

    values = dict(step.given)
    with np.errstate(all="ignore"):
        for stage in fused.stages:
            twin_of(stage, Held(resources.vectors, samples, state), resources.head_size)(
                step, values
            )
    pairs = [(resources.values[v].within(data[: written.size]), values[v]) for v in fused.stored]
    pairs += [(data[written.size :].view(np.float32), a.reshape(-1)) for a in state.values()]
    return float(np.max([_error(got, expected) for got, expected in pairs]))


async def outline_error(program: Program, work: Work, dispatches: list[Dispatch]) -> float:
    """The sampler trusts only the mass. A wrong guess or depth would cost time, and no more."""
    step, value = _made_up_step([1], 1), program.loaded.model.logits
    step.given[value] = 4 * noise((1, value.width), 1)
    settings = Sampling(top_p=0.5, repetition_penalty=1.5, presence_penalty=1, frequency_penalty=1)
    sampler = Sampler(replace(settings, logit_bias={0: 3}), Random(0))
    for token in (logits := step.given[value][0].copy()).argsort()[-8:].tolist():
        sampler.record(token)
    program.describe(step)
    program.guesser.follow(0, sampler, 0)
    found = await program.device.run(
        commands_of(program, dispatches, step), [program.guesser.span(1)]
    )
    sampler.adjust(logits)
    return float(abs(found.view(GUESS)["mass"][0] / np.exp(logits - logits.max()).sum() - 1))


def commands_of(program: Program, dispatches: list[Dispatch], step: Step) -> list[Command]:
    counts = counts_of(step)
    return [d.command(program.device.bind(d.shader, d.buffers), counts) for d in dispatches]


def _made_up_step(lengths: list[int], ids: int) -> Step:
    # The last slot comes first, so that a kernel that confuses runs with slots fails.
    runs = [Run(len(lengths) - 1 - n, sum(lengths[:n]), size) for n, size in enumerate(lengths)]
    tokens = (np.arange(sum(lengths), dtype=np.uint32) * 37 + 1) % ids
    return Step(tokens, runs, list(range(len(tokens)))[::-1])


async def _sample(program: Program, matrix: Matrix, tile: int) -> Sample:
    parts = {}
    for segment in program.resources.packs[matrix].segments:
        if (recipe := segment.recipe).matrix == matrix:
            tiles = segment.slices(max(32, 1 << (tile - 1).bit_length()))
            for start, stop in {*tiles[:2], tiles[-1]}:
                data = await segment.read(program.device, start, stop)
                parts[start] = PackedMatrix(data, recipe.dtype, matrix.columns, recipe.scale)
    return Sample(matrix.rows, parts)


def noise(shape: tuple[int, ...], seed: int) -> Floats:
    """Values in (−1, 1), from an integer hash: importing numpy.random is slow in Pyodide."""
    bits = (np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed << 24)) * np.uint32(
        0x9E3779B1
    )
    bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B)
    unit = bits.view(np.int32).astype(np.float32) * np.float32(2.0**-31)
    cubes: Floats = (unit * unit * unit).reshape(shape)  # few are near ±1, as with logits
    return cubes


def _error(got: Floats, expected: Floats) -> float:
    known = ~np.isnan(expected)
    difference = (got[..., : expected.shape[-1]] - expected)[known].astype(np.float64)
    size = float(np.linalg.norm(expected[known].astype(np.float64)))
    return float(np.linalg.norm(difference) / max(size, 1e-6))
