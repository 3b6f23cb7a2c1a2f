"""A model's dispatches, bound once, and the recordings that replay them for each size of step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Guess, Results, Run, Step, max_outputs
from rwkv_web.backends.webgpu.device import UNIFORM, Arena, Command, Device, Recording, Span
from rwkv_web.backends.webgpu.dispatch import (
    OUTPUTS,
    READ_COST,
    TABLE,
    TOKENS,
    Dispatch,
    Resources,
    counts_of,
    table_of,
)
from rwkv_web.backends.webgpu.fusion import Fused, fuse
from rwkv_web.backends.webgpu.guessing import Guesser, guesses_in
from rwkv_web.backends.webgpu.kernels import hook_dispatch, stage_dispatches
from rwkv_web.backends.webgpu.locations import allocate, joined
from rwkv_web.backends.webgpu.packs import Pack
from rwkv_web.backends.webgpu.products import Products
from rwkv_web.backends.webgpu.shapes import SIZES, Shapes, Size
from rwkv_web.errors import DeviceError, DeviceLostError, OptionError
from rwkv_web.models.graph import product
from rwkv_web.models.hooks import call_hook
from rwkv_web.models.mixer import Point
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix, Memory, Vector

MAX_RECORDINGS = 8
GUESSING = frozenset({"logits", "guesses"})


@dataclass(frozen=True)
class Loaded:
    """A model whose matrices are on the GPU."""

    model: Model
    packs: Mapping[Matrix, Pack]
    vectors: Mapping[Vector, Floats]


@dataclass
class Work:
    """The dispatches of some stages. Those of `products` differ with the size of the step.

    A hook in NumPy has none. The step pauses for it, at the price of a submit and a read-back.
    """

    source: Fused | Point | None
    counted: int
    dispatches: dict[Size, list[Dispatch]]
    products: Products | None = None
    bound: dict[Size, list[tuple[Any, Any]]] = field(default_factory=dict)


class Submit(NamedTuple):
    recording: Recording
    reads: Sequence[Span] = ()
    then: Point | None = None


class Program:
    """Owns every buffer but the packs'. Call `compile` before `run`."""

    def __init__(self, device: Device, loaded: Loaded, shapes: Shapes, tokens: int, slots: int):
        self.device, self.loaded, self.tokens, self.slots = device, loaded, tokens, slots
        self.arena = Arena(device)
        self._recorded: dict[tuple[Any, ...], list[Submit]] = {}
        try:
            self._lay_out(loaded.model, shapes)
        except BaseException:
            self.free()
            raise

    def _lay_out(self, model: Model, shapes: Shapes) -> None:
        outputs = max_outputs(model, self.tokens)
        lookups, body, final, head = fuse(model)
        self.resources = Resources(
            self.arena,
            shapes,
            model.spec.head_size,
            self.arena.buffer(TABLE.itemsize, UNIFORM),
            self.arena.buffer(4 * self.slots),
            allocate(
                self.arena, lookups + body + final + head, self.tokens, {model.logits: outputs}
            ),
            {m.name: self.arena.buffer(4 * self.slots * m.size) for m in model.memories},
            self.loaded.packs,
            self.loaded.vectors,
        )
        self.body = [self._lower(each, TOKENS) for each in body]
        self.final = [self._lower(each, OUTPUTS) for each in final]
        self.head = [self._lower(each, OUTPUTS) for each in head]
        self.guesser = Guesser(self.resources, model.logits, self.slots, outputs)
        self._guess = [Work(None, OUTPUTS, {"one": [self.guesser.dispatch]})]
        self.works = self.body + self.final + self.head + self._guess

    def _lower(self, source: Fused | Point, counted: int) -> Work:
        resources = self.resources
        if isinstance(source, Point):
            if source.hook.wgsl is None:
                return Work(source, counted, {})
            return Work(source, counted, {"one": [hook_dispatch(source, resources, counted)]})
        if source.stages[0].kind is not product:
            return Work(source, counted, {"one": [*stage_dispatches(source, resources, counted)]})
        products = Products(source, resources, counted)
        sized = {size: products.dispatches(resources.shapes, size) for size in SIZES}
        return Work(source, counted, sized, products)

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
        size = self.resources.shapes.size_of(counts[work.counted]) if work.products else "one"
        dispatches = work.dispatches[size]
        if size not in work.bound:
            work.bound[size] = [self.device.bind(d.shader, d.buffers) for d in dispatches]
        return [
            d.command(bound, counts) for d, bound in zip(dispatches, work.bound[size], strict=True)
        ]

    def state(self, memory: Memory, slot: int, slots: int = 1) -> Span:
        size = 4 * memory.size
        return Span(self.resources.memories[memory.name], slot * size, slots * size)

    def describe(self, step: Step) -> None:
        """Write what the kernels need to know of a step."""
        self.device.write(self.resources.table, 0, table_of(step))
        for buffer, data in joined(self.resources.values, step.given).items():
            self.device.write(buffer, 0, data)

    async def run(self, step: Step, more: frozenset[str] = frozenset()) -> Results:
        self.describe(step)
        for recording, reads, then in self._submits(counts_of(step), step.wants | more):
            try:
                data = await recording.run()
            except DeviceError:  # its staging buffer may be invalid, and would fail every time
                self._drop_recordings()
                raise
            ends = pairwise(accumulate((span.size for span in reads), initial=0))
            parts = {span.buffer: data[a:b] for span, (a, b) in zip(reads, ends, strict=True)}
            if then:
                self._call(then, step, parts)
        results = Results()
        for name in step.wants:
            location = self.resources.values[getattr(self.loaded.model, name)]
            setattr(results, name, location.within(parts[location.buffer]))
        if more:
            guesses = guesses_in(parts[self.guesser.span(0).buffer], results.of("logits"))
            results.guesses = {output: [guess] for output, guess in enumerate(guesses)}
        return results

    def steps_in_a_submit(self, sequences: int) -> int:
        """Of a token each. None fit if a hook has to pause them."""
        if any(not work.dispatches for work in self.works):
            return 0
        weights = self.loaded.model.multiplications + self.loaded.model.logits.stage.multiplications
        return self.device.pace.budget // (weights * (sequences + READ_COST))

    def record_burst(self, sequences: int, repeats: int) -> Recording:
        commands = [each for work in self.works for each in self.commands(work, 3 * [sequences])]
        return self.device.record(commands, self._reads(sequences, GUESSING), repeats)

    def guesses_in(self, data: Bytes, sequences: int) -> list[Guess]:
        """Those of one step of a burst."""
        size = self.guesser.span(sequences).size
        return guesses_in(
            data[:size], self.resources.values[self.loaded.model.logits].within(data[size:])
        )

    def read_again(self, slot: int, tokens: Sequence[int]) -> None:
        """A token at a time, and with no wait."""
        for token in tokens:
            self.describe(step := Step(np.array([token], np.uint32), [Run(slot, 0, 1)]))
            for submit in self._submits(counts_of(step), frozenset()):
                submit.recording.submit(1)

    def _call(self, point: Point, step: Step, parts: Mapping[Any, Bytes]) -> None:
        locations = {value: self.resources.values[value] for value in point.reads.values()}
        views = {value: at.within(parts[at.buffer]) for value, at in locations.items()}
        for value, changed in call_hook(point, views, step.positions(point)).items():
            views[value][...] = changed
        for buffer, part in parts.items():
            self.device.write(buffer, 0, part)

    def _submits(self, counts: Sequence[int], wants: frozenset[str]) -> list[Submit]:
        key = (*counts, wants, self.device.pace.budget)
        submits = self._recorded.pop(key, None) or [*self._record(counts, wants)]
        self._recorded[key] = submits  # now the newest
        if len(self._recorded) > MAX_RECORDINGS:
            for submit in self._recorded.pop(next(iter(self._recorded))):
                submit.recording.destroy()
        return submits

    def _record(self, counts: Sequence[int], wants: frozenset[str]) -> Iterator[Submit]:
        values, commands = self.resources.values, list[Command]()

        def submits(reads: list[Span], then: Point | None = None) -> Iterator[Submit]:
            *early, last = self.device.pace.split(commands)
            yield from (Submit(self.device.record(each, [])) for each in early)
            yield Submit(self.device.record(last, reads), reads, then)
            commands.clear()

        works = self.body + self.final * bool(wants) + self.head * bool(wants - {"hidden"})
        for work in works + self._guess * ("guesses" in wants):
            if isinstance(point := work.source, Point) and not work.dispatches:
                spans = (values[value].span(counts[work.counted]) for value in point.reads.values())
                yield from submits(list(dict.fromkeys(spans)), point)
            else:
                commands += self.commands(work, counts)
        yield from submits(self._reads(counts[OUTPUTS], wants))

    def _reads(self, outputs: int, wants: frozenset[str]) -> list[Span]:
        values = [getattr(self.loaded.model, name) for name in wants - {"guesses"}]
        spans = [self.resources.values[value].span(outputs) for value in values]
        return [self.guesser.span(outputs)] * ("guesses" in wants) + spans

    def _drop_recordings(self) -> None:
        while self._recorded:
            for submit in self._recorded.popitem()[1]:
                submit.recording.destroy()

    def free(self) -> None:
        self._drop_recordings()
        self.arena.free()
