"""The known-answer check: each pipeline that a model will use, against its NumPy twin.

Drivers do miscompile kernels, and the result would be fluent nonsense. The check runs the real
pipelines on the real weights, with made-up inputs and only the first rows of each matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Run, Step
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.twins import TWINS, Frame
from rwkv_web.backends.webgpu.device import Command
from rwkv_web.backends.webgpu.dispatch import OUTPUTS, Dispatch, counts_of
from rwkv_web.backends.webgpu.plan import Plan, Work
from rwkv_web.backends.webgpu.shapes import Shape
from rwkv_web.backends.webgpu.shortlists import parse_lists
from rwkv_web.errors import KnownAnswerError
from rwkv_web.models.model import matrices_of
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.stages import Point, written

SAMPLED_ROWS = 96  # a strip more than the tallest tile
SAMPLED_TOKENS = 9  # one more than a thread of a GPU shape takes
TOLERANCE = 1e-3  # rounding gives about 1e-6, and a wrong kernel about 1


@dataclass(frozen=True)
class Sample:
    """Some rows of a matrix. The products of the others are NaN, and are not compared."""

    rows: int
    parts: dict[int, PackedMatrix]  # by first row

    def multiply(self, x: Floats) -> Floats:
        out = np.full((len(x), self.rows), np.nan, np.float32)
        for first, part in self.parts.items():
            out[:, first : first + len(part.data)] = part.multiply(x)
        return out

    def take(self, rows: NDArray[Any] | slice) -> Floats:
        return self.parts[0].take(rows)


async def check_plan(plan: Plan, progress: Callable[[int, int], object]) -> None:
    """Check each pipeline that this device has not passed yet."""
    checked = plan.device.checked
    cases = {
        dispatch.shader: (work, plan.resources.shapes.of(size))
        for work in plan.works
        for size, dispatches in work.dispatches.items()
        for dispatch in dispatches
        if dispatch.shader not in checked and not any(isinstance(s, Point) for s in work.stages)
    }
    for done, (shader, (work, shape)) in enumerate(cases.items(), 1):
        if work.stages:
            error = await kernel_error(plan, work, shape, [SAMPLED_TOKENS], SAMPLED_ROWS)
        else:
            error = await shortlist_error(plan, work)
        if not error <= TOLERANCE:
            raise KnownAnswerError(
                f"The GPU ({plan.device.name}) failed the known-answer check: it computes the "
                f"kernel {shader.name} wrongly, with a relative error of {error:.2g}. Update the "
                "browser and the graphics driver, or use the cpu back end."
            )
        checked.add(shader)
        progress(done, len(cases))


async def kernel_error(
    plan: Plan, work: Work, shape: Shape, lengths: list[int], max_rows: int | None = None
) -> float:
    """The largest relative error in what `work` writes, on runs of these lengths."""
    device, resources = plan.device, plan.resources
    dispatches = work.dispatches["one"]
    if work.products:
        dispatches = work.products.dispatches(shape, max_rows)
        await device.compile(dispatch.shader for dispatch in dispatches)
    matrices = {m: await _sample(plan, m, max_rows) for m in matrices_of(work.stages[0])}
    tokens = min((len(sample.parts[0].data) for sample in matrices.values()), default=1)
    step = _made_up_step(plan, dispatches, lengths, tokens)
    memories = [stage.memory for stage in work.stages if hasattr(stage, "memory")]
    state = {m.name: np.abs(_noise((len(lengths), *m.shape), 0)) for m in memories}

    plan.describe(step)
    for name, piece in state.items():
        device.write(resources.memories[name], 0, piece)
    names = list(written(work.stages[-1]))
    rows = counts_of(step)[OUTPUTS]
    reads = [resources.values[names[0]].span(rows)]
    reads += [plan.state(memory, 0, len(lengths)) for memory in memories]
    data = await device.run(commands_of(plan, dispatches, step), reads)

    frame = Frame(step, dict(step.given), resources.vectors, matrices, state)
    with np.errstate(all="ignore"):
        for stage in work.stages:
            TWINS[type(stage)](stage, frame)
    values, new_state = data[: reads[0].size], data[reads[0].size :].view(np.float32)
    pairs = [(resources.values[name].within(values), frame.values[name]) for name in names]
    pairs += [(new_state, piece.reshape(-1)) for piece in state.values()]
    return float(np.max([_error(got, expected) for got, expected in pairs]))


async def shortlist_error(plan: Plan, work: Work) -> float:
    assert plan.shortlister
    step = _made_up_step(plan, work.dispatches["one"], [1], 1)
    logits = step.given["logits"][0]
    logits *= len(logits) / 2048  # far enough apart that a few hundred stand out
    plan.describe(step)
    commands = commands_of(plan, work.dispatches["one"], step)
    (found,) = parse_lists(await plan.device.run(commands, [plan.shortlister.lists(1)]), step)
    if found is None:
        return np.inf
    rest = np.delete(logits, found.ids)
    got = [found.rest_max, found.rest_mass, found.logits.min() > found.rest_max]
    expected = [rest.max(), np.exp(rest - logits.max()).sum(), True]
    errors = np.abs(np.array(got) / np.array(expected) - 1)
    return float(np.max([*errors, _error(found.logits, logits[found.ids])]))


def _made_up_step(plan: Plan, dispatches: list[Dispatch], lengths: list[int], tokens: int) -> Step:
    rows = sum(lengths)
    # The last slot comes first, so that a kernel that confuses runs with slots fails.
    runs = [Run(len(lengths) - 1 - n, sum(lengths[:n]), size) for n, size in enumerate(lengths)]
    used = {buffer for dispatch in dispatches for buffer in dispatch.buffers.values()}
    given = {
        name: _noise((rows, value.width), seed)
        for seed, (name, value) in enumerate(plan.resources.values.items(), 1)
        if value.buffer in used
    }
    ids = (np.arange(rows, dtype=np.uint32) * 37 + 1) % tokens
    return Step(ids, runs, list(range(rows))[::-1], given=given)


def commands_of(plan: Plan, dispatches: list[Dispatch], step: Step) -> list[Command]:
    counts = counts_of(step)
    return [
        Command(*plan.device.bind(d.shader, d.buffers), d.x, -(-counts[d.counted] // d.per))
        for d in dispatches
    ]


async def _sample(plan: Plan, matrix: Matrix, max_rows: int | None) -> Sample:
    parts = {}
    for piece in plan.resources.packs[matrix].pieces:
        if piece.recipe.matrix == matrix:
            stop = piece.first_row + min(piece.rows, max_rows or piece.rows)
            data = await piece.read(plan.device, piece.first_row, stop)
            recipe = piece.recipe
            parts[piece.first_row] = PackedMatrix(data, recipe.dtype, matrix.columns, recipe.scale)
    return Sample(matrix.rows, parts)


def _noise(shape: tuple[int, ...], seed: int) -> Floats:
    """Values in (−1, 1), from an integer hash: importing numpy.random is slow in Pyodide."""
    bits = (np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed << 24)) * np.uint32(
        0x9E3779B1
    )
    bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B)
    unit = bits.view(np.int32).astype(np.float32) * np.float32(2.0**-31)
    noise: Floats = (unit * unit * unit).reshape(shape)  # few are near ±1, as with logits
    return noise


def _error(got: Floats, expected: Floats) -> float:
    known = ~np.isnan(expected)
    difference = (got[..., : expected.shape[-1]] - expected)[known].astype(np.float64)
    size = float(np.linalg.norm(expected[known].astype(np.float64)))
    return float(np.linalg.norm(difference) / max(size, 1e-6))
