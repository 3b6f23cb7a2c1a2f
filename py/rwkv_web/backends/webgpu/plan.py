"""A model's dispatches, bound once, and the recordings that replay them for each size of step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Results, Step, max_outputs
from rwkv_web.backends.webgpu.device import UNIFORM, Arena, Command, Device, Recording, Span
from rwkv_web.backends.webgpu.dispatch import (
    OUTPUTS,
    ROWS,
    TABLE_BYTES,
    Dispatch,
    Resources,
    counts_of,
    table_of,
)
from rwkv_web.backends.webgpu.kernels import Kernels, fuse
from rwkv_web.backends.webgpu.packs import Pack
from rwkv_web.backends.webgpu.products import Products
from rwkv_web.backends.webgpu.shapes import SIZES, Shapes, Size
from rwkv_web.backends.webgpu.shortlists import Shortlister, parse_lists
from rwkv_web.backends.webgpu.values import allocate_values, joined
from rwkv_web.errors import DeviceError, DeviceLostError, OptionError
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory, Vector
from rwkv_web.models.stages import Lookup, Point, Project, Stage

MAX_RECORDINGS = 8
SHORTLIST_FROM = 4096  # a smaller vocabulary is as quick to read whole


@dataclass(frozen=True)
class Loaded:
    """A model whose matrices are on the GPU."""

    model: Model
    hooks: Sequence[Hook]
    packs: Mapping[Matrix, Pack]
    vectors: Mapping[Vector, Floats]


@dataclass
class Work:
    """The dispatches of some stages. Those of `products` differ with the size of the step."""

    stages: tuple[Stage, ...]
    dispatches: dict[Size, list[Dispatch]]
    products: Products | None = None
    bound: dict[Size, list[tuple[Any, Any]]] = field(default_factory=dict)


class HostHook(NamedTuple):
    """A hook in NumPy. The step pauses for it, at the price of a submit and a read-back."""

    hook: Hook
    point: Point
    counted: int


class Leg(NamedTuple):
    recording: Recording
    reads: list[Span]
    then: HostHook | None


class Plan:
    """Owns every buffer but the packs'. Call `compile` before `run`."""

    def __init__(self, device: Device, loaded: Loaded, shapes: Shapes, rows: int, slots: int):
        self.device, self.loaded, self.slots = device, loaded, slots
        self.arena = Arena(device)
        self._legs: dict[tuple[Any, ...], list[Leg]] = {}
        try:
            self._lay_out(loaded.model, shapes, rows)
        except BaseException:
            self.free()
            raise

    def _lay_out(self, model: Model, shapes: Shapes, rows: int) -> None:
        outputs = max_outputs(model, rows)
        self.resources = Resources(
            self.arena,
            shapes,
            self.arena.buffer(TABLE_BYTES, UNIFORM),
            allocate_values(self.arena, model, rows, outputs),
            {m.name: self.arena.buffer(4 * self.slots * m.size) for m in model.memories},
            self.loaded.packs,
            self.loaded.vectors,
        )
        self.body = list(self._lower(model.body, ROWS))
        self.final = list(self._lower(model.final, OUTPUTS))
        self.head = list(self._lower(model.head, OUTPUTS))
        self.shortlister, self._shortlist = None, []
        if model.spec.outputs >= SHORTLIST_FROM:
            self.shortlister = Shortlister(self.resources, self.slots, outputs)
            self._shortlist = [Work((), {"one": [self.shortlister.dispatch]})]

    def _lower(self, stages: list[Stage], counted: int) -> Iterator[Work | HostHook]:
        kernels, shapes = Kernels(self.resources, counted), self.resources.shapes
        for group in fuse([stage for stage in stages if self._has_work(stage)]):
            stage = group[0]
            if isinstance(stage, Point):
                for hook in self._hooks_at(stage):
                    if hook.wgsl is None:
                        yield HostHook(hook, stage, counted)
                    else:
                        yield Work(group, {"one": [kernels.hook(stage, hook.wgsl)]})
            elif isinstance(stage, Project):
                products = Products(stage, self.resources, counted)
                sized = {size: products.dispatches(shapes.of(size)) for size in SIZES}
                yield Work(group, sized, products)
            else:
                yield Work(group, {"one": kernels.dispatches(group)})

    def _has_work(self, stage: Stage) -> bool:
        if isinstance(stage, Point):
            return bool(self._hooks_at(stage))
        return not isinstance(stage, Lookup)

    def _hooks_at(self, point: Point) -> list[Hook]:
        return [hook for hook in self.loaded.hooks if hook.applies(point)]

    @property
    def works(self) -> list[Work]:
        parts = [*self.body, *self.final, *self.head, *self._shortlist]
        return [part for part in parts if isinstance(part, Work)]

    async def compile(self) -> None:
        shaders = [d.shader for w in self.works for each in w.dispatches.values() for d in each]
        await self.device.compile(shader for shader in shaders if shader.name != "hook")
        try:
            await self.device.compile(shaders)
        except DeviceLostError:
            raise
        except DeviceError as error:
            raise OptionError(f"A hook's WGSL does not compile. {error}") from None

    def commands(self, work: Work, counts: Sequence[int]) -> list[Command]:
        size = self.resources.shapes.size_of(counts[work.dispatches["one"][0].counted])
        size = size if work.products else "one"
        dispatches = work.dispatches[size]
        if size not in work.bound:
            work.bound[size] = [self.device.bind(d.shader, d.buffers) for d in dispatches]
        return [
            Command(pipeline, group, dispatch.x, -(-counts[dispatch.counted] // dispatch.per))
            for (pipeline, group), dispatch in zip(work.bound[size], dispatches, strict=True)
        ]

    def state(self, memory: Memory, slot: int, slots: int = 1) -> Span:
        size = 4 * memory.size
        return Span(self.resources.memories[memory.name], slot * size, slots * size)

    def describe(self, step: Step) -> None:
        """Write what the kernels need to know of a step."""
        self.device.write(self.resources.table, 0, table_of(step))
        for buffer, data in joined(self.resources.values, step.given).items():
            self.device.write(buffer, 0, data)
        if self.shortlister and step.listed:
            self.shortlister.ask(step)

    async def run(self, step: Step) -> Results:
        self.describe(step)
        for recording, reads, then in self._legs_of(step):
            try:
                data = await recording.run()
            except DeviceError:  # its staging buffer may be invalid, and would fail every time
                self._drop_recordings()
                raise
            if len(reads) == 1:
                parts = [data]
            else:
                parts = np.split(data, np.cumsum([span.size for span in reads[:-1]], dtype=int))
            if then:
                self._call(then, reads, parts)
        results = Results()
        for name, part in zip(sorted(step.wants), parts, strict=False):
            if name == "shortlists":
                results.shortlists = parse_lists(part, step)
            else:
                setattr(results, name, self.resources.values[name].within(part))
        return results

    def _call(self, host: HostHook, reads: list[Span], parts: list[Bytes]) -> None:
        data = {span.buffer: part for span, part in zip(reads, parts, strict=True)}
        values = {name: self.resources.values[name] for name in host.point.values.values()}
        views = {name: value.within(data[value.buffer]) for name, value in values.items()}
        for name, changed in host.hook.call(host.point, views).items():
            views[name][...] = changed
        for buffer, part in data.items():
            self.device.write(buffer, 0, part)

    def _legs_of(self, step: Step) -> list[Leg]:
        key = (*counts_of(step), step.wants)
        legs = self._legs.pop(key, None) or list(self._record(counts_of(step), step.wants))
        self._legs[key] = legs  # now the newest
        if len(self._legs) > MAX_RECORDINGS:
            for leg in self._legs.pop(next(iter(self._legs))):
                leg.recording.destroy()
        return legs

    def _record(self, counts: Sequence[int], wants: frozenset[str]) -> Iterator[Leg]:
        values = self.resources.values
        parts = [
            *self.body,
            *(self.final if wants else []),
            *(self.head if wants - {"hidden"} else []),
            *(self._shortlist if "shortlists" in wants else []),
        ]
        commands: list[Command] = []
        for part in parts:
            if isinstance(part, Work):
                commands += self.commands(part, counts)
                continue
            spans = (values[name].span(counts[part.counted]) for name in part.point.values.values())
            reads = list(dict.fromkeys(spans))
            yield Leg(self.device.record(commands, reads), reads, part)
            commands = []
        reads = [values[name].span(counts[OUTPUTS]) for name in sorted(wants - {"shortlists"})]
        if self.shortlister and "shortlists" in wants:
            reads.append(self.shortlister.lists(counts[OUTPUTS]))
        yield Leg(self.device.record(commands, reads), reads, None)

    def _drop_recordings(self) -> None:
        while self._legs:
            for leg in self._legs.popitem()[1]:
                leg.recording.destroy()

    def free(self) -> None:
        self._drop_recordings()
        self.arena.free()
