"""Runs a plan on the GPU, on the packs that the model's own program reads."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.base import Step
from rwkv_web.backends.machine import Phase, Plan, Task
from rwkv_web.backends.webgpu.derivatives import (
    KERNELS,
    history_bytes,
    product_back_dispatches,
    training_dispatches,
)
from rwkv_web.backends.webgpu.device import UNIFORM, Arena, Span
from rwkv_web.backends.webgpu.dispatch import (
    OUTPUTS,
    TABLE,
    TOKENS,
    Dispatch,
    counts_of,
    table_of,
)
from rwkv_web.backends.webgpu.fusion import Fused, fuse
from rwkv_web.backends.webgpu.kernels import stage_dispatches
from rwkv_web.backends.webgpu.locations import allocate, joined, stride_of
from rwkv_web.backends.webgpu.packs import Pack
from rwkv_web.backends.webgpu.products import Products
from rwkv_web.backends.webgpu.program import Program
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.graph import Value, product
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.stages import norm
from rwkv_web.models.weights import Recipe


class GpuMachine:
    """Call `prepare` first, and `free` whatever comes of it."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self._program, self._plan, self._device = program, plan, program.device
        self._arena = Arena(program.device)
        self._factors: dict[Matrix, Pack] = {}

    async def prepare(self, tokens: int) -> None:
        plan, device, arena, loaded = self._plan, self._device, self._arena, self._program.loaded
        training = bool(plan.body_back)
        grouped: Any = fuse(plan)  # a plan has no hooks
        parts = [
            [each for fused in part for each in _runnable(fused, training or part is grouped[0])]
            for part in grouped  # the first is what the host writes, all of which needs a place
        ]
        order = [fused for part in parts for fused in part]
        entry = history_bytes(plan.spec.width, plan.spec.head_size) * training
        widest = max(entry, *(4 * stride_of(fused.stored) for fused in order))
        self.tokens = max(1, min(tokens, self._program.tokens, device.binding_limit // widest - 1))
        for factor in plan.factors:
            blank = Tensor.of(np.zeros((factor.rows, factor.columns), np.float32))
            self._factors[factor] = Pack(device, [Recipe(factor, F32, (), blank)])
        most = device.pace.budget // self.tokens
        packs = {**loaded.packs, **self._factors}
        if training:
            packs = {each: _alone(packs[each], each, most) for each in plan.operands(Matrix)}
        self._resources = replace(
            self._program.resources,
            arena=arena,
            table=arena.buffer(TABLE.itemsize, UNIFORM),
            guessed=arena.buffer(4),
            values=allocate(arena, [*order], self.tokens, {}),
            memories={memory.name: arena.buffer(4 * memory.size) for memory in plan.memories},
            packs=packs,
        )
        self._history = arena.buffer(entry * (self.tokens + 1))
        lowered = [
            [
                d
                for fused in part
                for d in self._lower(fused, OUTPUTS if phase.on_outputs else TOKENS)
            ]
            for phase, part in zip(Phase, parts[1:], strict=True)
        ]
        await device.compile(each.shader for part in lowered for each in part)
        self._bound = [[(d, device.bind(d.shader, d.buffers)) for d in part] for part in lowered]
        await device.run()  # what does not fit fails here
        self.nbytes = sum(buffer.size for buffer in arena.buffers)
        self.nbytes += sum(pack.nbytes for pack in self._factors.values())

    def _lower(self, fused: Fused, counted: int) -> Iterator[Dispatch]:
        stage, resources = fused.stages[0], self._resources
        if stage.kind is product:
            yield from Products(fused, resources, counted).dispatches(resources.shapes, "many")
        elif stage.kind.name == "product_back":
            yield from product_back_dispatches(stage, resources, counted)
        elif stage.kind.name in KERNELS:
            yield from training_dispatches(stage, resources, counted, self._history)
        else:
            yield from stage_dispatches(fused, resources, counted)

    def describe(self, step: Step) -> None:
        self._step = step
        self._device.write(self._resources.table, 0, table_of(step))
        for buffer, data in joined(self._resources.values, step.given).items():
            self._device.write(buffer, 0, data)

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        counts = counts_of(self._step)
        dispatches = (each for p in phases if p.rows(self._step) for each in self._bound[p])
        commands = [dispatch.command(bound, counts) for dispatch, bound in dispatches]
        while commands:  # each submit's time corrects the budget of the next
            first = self._device.pace.split(commands)[0]
            yield partial(self._device.run, first)
            commands = commands[len(first) :]

    def write(self, target: Memory | Matrix, values: Floats) -> None:
        if isinstance(target, Memory):
            self._device.write(self._resources.memories[target.name], 0, values)
            return
        for segment in self._factors[target].segments:
            rows = values[segment.first_row : segment.first_row + segment.rows].view(np.uint8)
            self._device.write(segment.buffer, segment.offset, segment.layout.arrange(rows))

    async def read_memories(self, memories: Sequence[Memory]) -> list[Floats]:
        spans = [Span(self._resources.memories[each.name], 0, 4 * each.size) for each in memories]
        data = (await self._device.run(reads=spans)).view(np.float32)
        arrays = np.split(data, list(accumulate(each.size for each in memories[:-1])))
        return [array.reshape(each.shape) for each, array in zip(memories, arrays, strict=True)]

    async def read_value(self, value: Value, rows: int) -> Floats:
        location = self._resources.values[value]
        return location.within(await self._device.run(reads=[location.span(rows)]))

    def free(self) -> None:
        for arena in (self._arena, *(pack.arena for pack in self._factors.values())):
            arena.free()


def _runnable(fused: Fused, apart: bool) -> list[Fused]:
    """A chain's kernel keeps what lies between its stages to itself, which derivatives need, and a
    product may have left its pack's company. A norm and its shifts always stay together.
    """
    first = fused.stages[0].kind
    if first is norm or not (apart or first.name in KERNELS):
        return [fused]
    return [
        Fused((each,), dict.fromkeys(each.reads.values()), tuple(each.writes.values()))
        for each in fused.stages
    ]


def _alone(pack: Pack, matrix: Matrix, most_weights: int) -> Pack:
    """A view of one matrix, in parts that are small enough for a submit."""
    view = copy(pack)
    view.parts = [
        [replace(each, offset=each.span(start, stop).offset, first_row=start, rows=stop - start)]
        for each in pack.segments
        if each.recipe.matrix == matrix
        for start, stop in each.slices(max(most_weights // matrix.columns, 1024))
    ]
    return view
