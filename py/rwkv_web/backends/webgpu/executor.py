"""The executor of the webgpu back end, for inference and training."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Capacity, Results, Step, Task, phases_for
from rwkv_web.backends.webgpu.compiler.allocation import (
    allocate,
    buffer_contents,
    history_entry_bytes,
)
from rwkv_web.backends.webgpu.compiler.dispatch import (
    STEP_TABLE,
    Counted,
    Counts,
    Resources,
    step_table,
)
from rwkv_web.backends.webgpu.compiler.fusion import FusedModel
from rwkv_web.backends.webgpu.compiler.lowering import BoundDispatch, Work, lower
from rwkv_web.backends.webgpu.device.base import (
    UNIFORM,
    Arena,
    Buffer,
    Command,
    Device,
    Recording,
    Span,
)
from rwkv_web.backends.webgpu.shaders.shapes import SIZES, Shapes, Size
from rwkv_web.backends.webgpu.weights.packs import GpuWeights, Segment, allocate_segments, by_matrix
from rwkv_web.errors import DeviceError, DeviceLostError, OptionError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.graph import Value
from rwkv_web.models.hooks import call_hook
from rwkv_web.models.mixer import Point
from rwkv_web.models.parameters import Matrix, Memory
from rwkv_web.models.plan import Phase
from rwkv_web.models.weights import Recipe

MAX_CACHED_STEPS = 8  # sizes of step whose recordings are cached

ReadBack = dict[Buffer, Bytes]


class ExtraKernel(NamedTuple):
    """A kernel that runs after the head, and whose results are read back with the logits."""

    work: Work
    results: Buffer
    result_bytes: int  # for each output

    def span(self, outputs: int) -> Span:
        return Span(self.results, 0, outputs * self.result_bytes)


class _Submit(NamedTuple):
    """One submit of a step: its recorded commands, and what is read back after them."""

    recording: Recording
    reads: Sequence[Span] = ()
    hook: Point | None = None  # to be called in Python on what was read


class GpuExecutor:
    """A graph as dispatches on its own buffers. See `Executor` for its main methods.

    A graph is compiled in four steps. `fuse` groups its stages, the constructor allocates its
    values and lowers the groups, and each dispatch is bound when it is first used. Await
    `compile_shaders` before that.
    """

    def __init__(
        self,
        device: Device,
        fused: FusedModel,
        weights: GpuWeights,
        shapes: Shapes,
        capacity: Capacity,
        sizes: Sequence[Size] = SIZES,
        max_dispatch_weights: int | None = None,
        only: Collection[object] | None = None,
    ) -> None:
        """With `only`, just those groups of `fused` are lowered, so that they can be timed."""
        self.device = device
        self.fused = fused
        self.model = fused.model
        self.weights = weights
        self.shapes = shapes
        self.capacity = capacity
        self.arena = Arena(device)
        self._recorded: dict[object, list[_Submit]] = {}  # the least recently used first
        self._phases: dict[tuple[Phase, Size], list[BoundDispatch]] = {}
        try:
            self.resources = self._allocate(max_dispatch_weights)
            self.parts: list[list[Work]] = []
            for phase, part in zip(Phase, fused.parts, strict=False):
                counted = Counted.OUTPUTS if phase.on_outputs else Counted.TOKENS
                wanted = [each for each in part if only is None or each in only]
                self.parts.append([lower(each, self.resources, counted, sizes) for each in wanted])
        except BaseException:
            self.free()
            raise
        self.works = [work for part in self.parts for work in part]
        self.pauses_for_hooks = any(not work.dispatches for work in self.works)

    def _allocate(self, max_dispatch_weights: int | None) -> Resources:
        arena, model, capacity = self.arena, self.model, self.capacity
        return Resources(
            arena=arena,
            shapes=self.shapes,
            head_size=model.spec.head_size,
            step_table=arena.buffer(STEP_TABLE.itemsize, UNIFORM),
            last_drafts=arena.buffer(4 * capacity.slots),
            history=arena.buffer(history_entry_bytes(model) * (capacity.tokens + 1)),
            values=allocate(arena, self.fused, capacity),
            memories={m: arena.buffer(4 * capacity.slots * m.size) for m in model.memories},
            segments=self.weights.segments | self._allocate_trained(),
            vectors=self.weights.vectors,
            max_dispatch_weights=max_dispatch_weights,
        )

    def _allocate_trained(self) -> dict[Matrix, list[Segment]]:
        trained = set(self.model.trained_matrices)
        if not trained:
            return {}
        segments: list[Segment] = []
        for group in self.fused.matrix_groups():
            recipes = [_blank_recipe(matrix) for matrix in group if matrix in trained]
            segments += allocate_segments(self.arena, recipes)
        return by_matrix(segments)

    def with_slots(self, slots: int) -> "GpuExecutor":
        """A new executor for inference on the same model, whose shaders are this one's."""
        capacity = self.capacity._replace(slots=slots)
        return GpuExecutor(self.device, self.fused, self.weights, self.shapes, capacity)

    async def compile_shaders(self) -> None:
        shaders = [
            dispatch.shader
            for work in self.works
            for dispatches in work.dispatches.values()
            for dispatch in dispatches
        ]
        await self.device.compile(shader for shader in shaders if shader.name != "hook")
        try:
            await self.device.compile(shaders)
        except DeviceLostError:
            raise
        except DeviceError as error:
            raise OptionError("A hook's WGSL does not compile. ", error.message) from None

    @property
    def tokens(self) -> int:
        return self.capacity.tokens

    @property
    def nbytes(self) -> int:
        return self.arena.nbytes

    def commands(self, work: Work, counts: Counts) -> list[Command]:
        """The commands of one piece of work, for a step of this size."""
        dispatches = work.bound(self.device, self.shapes.size_of(counts[work.counted]))
        return [dispatch.command(bound, counts) for dispatch, bound in dispatches]

    def describe(self, step: Step) -> None:
        self._step = step
        self.device.write(self.resources.step_table, 0, step_table(step))
        for buffer, data in buffer_contents(self.resources.values, step.given).items():
            self.device.write(buffer, 0, data)

    # Inference: whole steps, replayed from cached recordings.

    async def run(self, step: Step) -> Results:
        return self.results(step, await self.replay(step))

    async def replay(self, step: Step, extra: ExtraKernel | None = None) -> ReadBack:
        """Run a step, and return the bytes of what it wants and of the extra kernel's results."""
        self.describe(step)
        for recording, reads, hook in self._submits(Counts.of(step), step.wants, extra):
            try:
                data = await recording.run()
            except DeviceError:  # its staging buffer may be invalid, and would fail every time
                self._drop_recordings()
                raise
            read_back = split_read_back(data, reads)
            if hook:
                self._call_hook(hook, step, read_back)
        return read_back

    def results(self, step: Step, read_back: Mapping[Buffer, Bytes]) -> Results:
        found = {}
        for name in step.wants:
            location = self.resources.values[getattr(self.model, name)]
            found[name] = location.within(read_back[location.buffer])
        return Results(found.get("hidden"), found.get("logits"))

    def submit_without_waiting(self, step: Step) -> None:
        """Queue a step that wants nothing, of a model that has no hook in Python."""
        self.describe(step)
        for submit in self._submits(Counts.of(step), step.wants, None):
            submit.recording.submit(1)

    def result_spans(
        self, outputs: int, wants: frozenset[str], extra: ExtraKernel | None
    ) -> list[Span]:
        """What is read back at the end of a step."""
        spans = [self.resources.values[getattr(self.model, name)].span(outputs) for name in wants]
        if extra:
            spans.append(extra.span(outputs))
        return spans

    def _call_hook(self, point: Point, step: Step, read_back: ReadBack) -> None:
        locations = {value: self.resources.values[value] for value in point.reads.values()}
        views = {value: at.within(read_back[at.buffer]) for value, at in locations.items()}
        for value, changed in call_hook(point, views, step.positions(point)).items():
            views[value][...] = changed
        for buffer, data in read_back.items():
            self.device.write(buffer, 0, data)

    def _submits(
        self, counts: Counts, wants: frozenset[str], extra: ExtraKernel | None
    ) -> list[_Submit]:
        key = (counts, wants, extra, self.device.pace.budget)
        submits = self._recorded.pop(key, None) or list(self._record(counts, wants, extra))
        self._recorded[key] = submits
        if len(self._recorded) > MAX_CACHED_STEPS:
            oldest = next(iter(self._recorded))
            for submit in self._recorded.pop(oldest):
                submit.recording.destroy()
        return submits

    def _record(
        self, counts: Counts, wants: frozenset[str], extra: ExtraKernel | None
    ) -> Iterator[_Submit]:
        works = [work for phase in phases_for(wants) for work in self.parts[phase]]
        if extra:
            works.append(extra.work)
        commands: list[Command] = []
        for work in works:
            if work.dispatches:
                commands += self.commands(work, counts)
                continue
            assert isinstance(work.source, Point)
            locations = (self.resources.values[value] for value in work.source.reads.values())
            spans = dict.fromkeys(location.span(counts[work.counted]) for location in locations)
            yield from self._paced(commands, list(spans), work.source)
            commands = []
        yield from self._paced(commands, self.result_spans(counts.outputs, wants, extra))

    def _paced(
        self, commands: list[Command], reads: list[Span], hook: Point | None = None
    ) -> Iterator[_Submit]:
        *earlier, last = self.device.pace.split(commands)
        for each in earlier:
            yield _Submit(self.device.record(each, []))
        yield _Submit(self.device.record(last, reads), reads, hook)

    def _drop_recordings(self) -> None:
        for submits in self._recorded.values():
            for submit in submits:
                submit.recording.destroy()
        self._recorded.clear()

    # Scoring and training: phases of a step, a submit at a time.

    def tasks(self, phases: Sequence[Phase]) -> Iterator[Task]:
        counts = Counts.of(self._step)
        commands = [
            dispatch.command(bound, counts)
            for phase in phases
            for dispatch, bound in self._bound_phase(phase, self._step.rows(phase))
        ]
        while commands:  # each submit's time corrects the budget of the next
            submit = self.device.pace.split(commands)[0]
            yield partial(self.device.run, submit)
            commands = commands[len(submit) :]

    def _bound_phase(self, phase: Phase, rows: int) -> list[BoundDispatch]:
        if rows == 0:
            return []
        size = self.shapes.size_of(rows)
        if (phase, size) not in self._phases:
            works = self.parts[phase]
            self._phases[phase, size] = [e for work in works for e in work.bound(self.device, size)]
        return self._phases[phase, size]

    # Memories and values.

    def memory_span(self, memory: Memory, slot: int, slots: int = 1) -> Span:
        size = 4 * memory.size
        return Span(self.resources.memories[memory], slot * size, slots * size)

    def write(self, target: Memory | Matrix, values: Floats, slot: int = 0) -> None:
        if isinstance(target, Memory):
            buffer, offset, _ = self.memory_span(target, slot)
            self.device.write(buffer, offset, values)
            return
        for segment in self.resources.segments[target]:
            rows = values[segment.first_row : segment.end_row].view(np.uint8)
            self.device.write(segment.buffer, segment.offset, segment.layout.arrange(rows))

    async def read_memories(self, memories: Sequence[Memory], slot: int = 0) -> list[Floats]:
        data = await self.device.run(reads=[self.memory_span(each, slot) for each in memories])
        starts = list(accumulate(each.size for each in memories[:-1]))
        arrays = np.split(data.view(np.float32), starts)
        return [array.reshape(each.shape) for each, array in zip(memories, arrays, strict=True)]

    async def read_value(self, value: Value, rows: int) -> Floats:
        location = self.resources.values[value]
        return location.within(await self.device.run(reads=[location.span(rows)]))

    def free(self) -> None:
        self._drop_recordings()
        self.arena.free()


def split_read_back(data: Bytes, spans: Sequence[Span]) -> ReadBack:
    """Each span's part of a read-back, by its buffer."""
    parts = {}
    start = 0
    for span in spans:
        parts[span.buffer] = data[start : start + span.size]
        start += span.size
    return parts


def _blank_recipe(matrix: Matrix) -> Recipe:
    return Recipe(matrix, F32, (), Tensor.of(np.zeros((matrix.rows, matrix.columns), np.float32)))
