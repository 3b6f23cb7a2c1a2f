"""The known-answer check: each path through each pipeline that a model will use, against NumPy.

Drivers do miscompile kernels, and the result would be fluent nonsense. The check runs the real
dispatches on the real weights, with made-up inputs for more tokens than one tile takes. It compares
the first two tiles of each matrix and the last, so every thread and every edge has a part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Draft, Run, Step
from rwkv_web.backends.cpu.kernels import Operands
from rwkv_web.backends.cpu.matrices import PackedMatrix
from rwkv_web.backends.cpu.reference import ReferenceCall
from rwkv_web.backends.webgpu.compiler.dispatch import Counted, Counts, Dispatch
from rwkv_web.backends.webgpu.compiler.fusion import Fused
from rwkv_web.backends.webgpu.compiler.lowering import Work
from rwkv_web.backends.webgpu.device.base import Command, Device
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.shaders.layouts import STRIP_ROWS
from rwkv_web.backends.webgpu.shaders.rounding import power_of_two_above
from rwkv_web.backends.webgpu.speculation.drafter import Drafter, read_drafts
from rwkv_web.errors import KnownAnswerError
from rwkv_web.models.mixer import Point
from rwkv_web.models.parameters import Matrix
from rwkv_web.text.sampling import Sampler, Sampling

TOLERANCE = 1e-3  # rounding gives about 1e-6, and one wrong thread of 256 about 0.05
# The made-up tokens repeat after so many, which spares NumPy most of them. No tile has this size.
PERIOD = 5
SCAN_TOKENS = 9  # for a kernel that is no product
TABLE_ROWS = 64  # of an embedding, that the made-up ids come from


@dataclass(frozen=True)
class SampledMatrix:
    """Some rows of a matrix. The products of the other rows are NaN, and are not compared."""

    rows: int
    parts: dict[int, PackedMatrix]  # by first row

    def multiply(self, x: Floats) -> Floats:
        out = np.full((min(len(x), PERIOD), self.rows), np.nan, np.float32)
        for first, part in self.parts.items():
            out[:, first : first + len(part.data)] = part.multiply(x[:PERIOD])
        return _repeated(out, len(x))

    def take(self, rows: NDArray[Any] | slice) -> Floats:
        return self.parts[0].take(rows)


async def check_known_answers(
    executor: GpuExecutor, drafter: Drafter, progress: Callable[[int, int], object]
) -> None:
    """Check every kernel that the device has not passed yet, or raise KnownAnswerError."""
    device = executor.device
    cases = {
        (dispatch.shader, dispatch.variant): (work, dispatches)
        for work in [*executor.works, drafter.kernel.work]
        if not isinstance(work.source, Point)
        for dispatches in work.dispatches.values()
        for dispatch in dispatches
        if (dispatch.shader, dispatch.variant) not in device.checked
    }
    for done, ((shader, variant), (work, dispatches)) in enumerate(cases.items(), 1):
        if work is drafter.kernel.work:
            error = await drafter_error(executor, drafter)
        else:
            error = await kernel_error(executor, work, dispatches)
        if not error <= TOLERANCE:  # NaN fails too
            raise KnownAnswerError(
                f"The GPU ({device.name}) failed the known-answer check: it computes the kernel "
                f"{shader.name} wrongly, with a relative error of {error:.2g}. Update the "
                "browser and the graphics driver, or use the cpu back end."
            )
        device.checked.add((shader, variant))
        progress(done, len(cases))


async def kernel_error(
    executor: GpuExecutor, work: Work, dispatches: list[Dispatch], lengths: list[int] | None = None
) -> float:
    """The largest relative error in what some dispatches of `work` write.

    By default it is taken on one run and a sample of rows. With `lengths` it is taken on runs of
    those lengths, and on every row.
    """
    fused = work.source
    assert isinstance(fused, Fused)
    await executor.device.compile(dispatch.shader for dispatch in dispatches)
    tile_rows = sum(matrix.rows for matrix in fused.matrices)
    if lengths is None:
        tile_rows, tokens = _sample_size(executor, work, dispatches, tile_rows)
        lengths = [tokens]
    matrices = {matrix: await _sample(executor, matrix, tile_rows) for matrix in fused.matrices}

    ids = min((len(sample.parts[0].data) for sample in matrices.values()), default=1)
    step = _made_up_step(lengths, ids)
    for seed, value in enumerate(fused.reads, 1):
        step.given[value] = _repeated(noise((PERIOD, value.width), seed), sum(lengths))
    states = {memory: np.abs(noise((len(lengths), *memory.shape), 0)) for memory in fused.memories}
    operands = Operands(executor.resources.vectors, matrices, states)

    got = await _on_gpu(executor, fused, dispatches, step, operands)
    expected = _on_reference(fused, step, operands, executor.resources.head_size)
    return float(np.max([_error(*pair) for pair in zip(got, expected, strict=True)]))


def _sample_size(
    executor: GpuExecutor, work: Work, dispatches: list[Dispatch], rows: int
) -> tuple[int, int]:
    """The rows of one tile, and enough tokens to reach a second tile."""
    capacity = executor.capacity
    most_tokens = capacity.outputs if work.counted is Counted.OUTPUTS else capacity.tokens
    if not work.products:
        return TABLE_ROWS, min(SCAN_TOKENS, most_tokens)
    tiles = sum(each.grid.x // each.splits for each in dispatches if each.multiplications)
    tile_tokens = max(dispatch.grid.per for dispatch in dispatches)
    return rows // tiles, min(tile_tokens + 1, most_tokens)


async def _on_gpu(
    executor: GpuExecutor, fused: Fused, dispatches: list[Dispatch], step: Step, operands: Operands
) -> list[Floats]:
    """The stored values, and then the memories, as the dispatches leave them."""
    device, locations = executor.device, executor.resources.values
    executor.describe(step)
    for memory, slots in operands.memories.items():
        executor.write(memory, slots)
    written = locations[fused.stored[0]].span(len(step.tokens))
    device.write(written.buffer, 0, np.zeros(written.size, np.uint8))  # an earlier case's answer
    states = [executor.memory_span(memory, 0, len(step.runs)) for memory in operands.memories]
    data = await device.run(commands_for(device, dispatches, step), [written, *states])

    arrays = [locations[value].within(data[: written.size]) for value in fused.stored]
    start = written.size
    for span in states:
        arrays.append(data[start : start + span.size].view(np.float32))
        start += span.size
    return arrays


def _on_reference(fused: Fused, step: Step, operands: Operands, head_size: int) -> list[Floats]:
    """The same from NumPy, which changes the memories of `operands`."""
    values = dict(step.given)
    with np.errstate(all="ignore"):
        for stage in fused.stages:
            ReferenceCall(stage, operands, head_size)(step, values)
    states = [slots.reshape(-1) for slots in operands.memories.values()]
    return [values[value] for value in fused.stored] + states


async def drafter_error(executor: GpuExecutor, drafter: Drafter) -> float:
    """The relative error of the mass, which is all that the sampler takes on trust.

    A wrong draft or depth would cost time, and nothing more.
    """
    sampler, draft = await made_up_draft(executor, drafter)
    return _mass_error(sampler, draft)


async def drafts_rightly(executor: GpuExecutor, drafter: Drafter) -> bool:
    """Whether the mass is right, and the sampler confirms the draft token too."""
    sampler, draft = await made_up_draft(executor, drafter)
    if not _mass_error(sampler, draft) <= TOLERANCE:
        return False
    return sampler.pick(draft.logits, draft.summary) == draft.token


async def made_up_draft(executor: GpuExecutor, drafter: Drafter) -> tuple[Sampler, Draft]:
    """Draft a token from made-up logits, as in a chat. The logits and settings stay on the GPU."""
    value = executor.model.logits
    step = _made_up_step([1], 1)
    logits = 4 * noise((1, value.width), 1)
    step.given[value] = logits
    settings = Sampling(
        top_p=0.5,
        repetition_penalty=1.5,
        presence_penalty=1,
        frequency_penalty=1,
        logit_bias={0: 3},
    )
    sampler = Sampler(settings, Random(0))
    for token in logits[0].argsort()[-8:].tolist():  # so that the penalties hit the likeliest
        sampler.record(token)

    executor.describe(step)
    drafter.follow(0, sampler, 0)
    drafter.set_random_numbers({0: sampler.peek_random_numbers(1)})
    commands = commands_for(executor.device, drafter.dispatches, step)
    results = await executor.device.run(commands, [drafter.kernel.span(1)])
    (draft,) = read_drafts(results, logits)
    return sampler, draft


def _mass_error(sampler: Sampler, draft: Draft) -> float:
    assert draft.summary
    logits = draft.logits.copy()
    sampler.adjust(logits)
    return float(abs(draft.summary.mass / np.exp(logits - logits.max()).sum() - 1))


def commands_for(device: Device, dispatches: list[Dispatch], step: Step) -> list[Command]:
    """Bind some dispatches afresh, for one step."""
    counts = Counts.of(step)
    return [each.command(device.bind(each.shader, each.buffers), counts) for each in dispatches]


def _made_up_step(lengths: list[int], ids: int) -> Step:
    # Slots and outputs are in reverse, so that a kernel which takes an index for either fails.
    runs = [
        Run(slot=len(lengths) - 1 - index, first=sum(lengths[:index]), tokens=length)
        for index, length in enumerate(lengths)
    ]
    tokens = (np.arange(sum(lengths), dtype=np.uint32) * 37 + 1) % ids
    return Step(tokens, runs, outputs=list(reversed(range(len(tokens)))))


async def _sample(executor: GpuExecutor, matrix: Matrix, tile_rows: int) -> SampledMatrix:
    """The first two tiles and the last of each segment, read back from the GPU."""
    parts = {}
    for segment in executor.resources.segments[matrix]:
        recipe = segment.recipe
        tiles = segment.slices(max(STRIP_ROWS, power_of_two_above(tile_rows)))
        for start, stop in {*tiles[:2], tiles[-1]}:
            data = await segment.read(executor.device, start, stop)
            parts[start] = PackedMatrix(data, recipe.dtype, matrix.columns, recipe.scale)
    return SampledMatrix(matrix.rows, parts)


def _repeated(rows: Floats, count: int) -> Floats:
    return rows[np.arange(count) % PERIOD]


def noise(shape: tuple[int, ...], seed: int) -> Floats:
    """Values in (−1, 1), from an integer hash: importing numpy.random is slow in Pyodide."""
    indices = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed << 24)
    bits = indices * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B)
    uniform = bits.view(np.int32).astype(np.float32) * np.float32(2.0**-31)
    cubes: Floats = (uniform * uniform * uniform).reshape(shape)  # few are near ±1, as with logits
    return cubes


def _error(got: Floats, expected: Floats) -> float:
    """The relative L2 error, where `expected` is known."""
    known = ~np.isnan(expected)
    difference = (got - expected)[known].astype(np.float64)
    size = float(np.linalg.norm(expected[known].astype(np.float64)))
    return float(np.linalg.norm(difference) / max(size, 1e-6))
