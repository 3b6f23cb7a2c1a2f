"""Loads a model onto a WebGPU device and runs its steps."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Confirm, Progress, Results, Step, always_confirm
from rwkv_web.backends.machine import Machine, Plan
from rwkv_web.backends.webgpu.ahead import Ahead
from rwkv_web.backends.webgpu.calibration import choose_shapes, default_shapes
from rwkv_web.backends.webgpu.check import check_program
from rwkv_web.backends.webgpu.device import Device
from rwkv_web.backends.webgpu.dispatch import MAX_TOKENS
from rwkv_web.backends.webgpu.fusion import Fused, fuse
from rwkv_web.backends.webgpu.locations import stride_of
from rwkv_web.backends.webgpu.pacing import power_of_two
from rwkv_web.backends.webgpu.packs import Filler, Pack, Segment
from rwkv_web.backends.webgpu.program import Loaded, Program
from rwkv_web.backends.webgpu.shapes import Shapes
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights

MAX_HEAD_SIZE = 256  # a thread per value, in one workgroup
STEP_SUBMITS = 16  # at most, since a stop request is only seen between steps

Packs = dict[tuple[Recipe, ...], Pack]


class WebGpuBackend:
    name = "webgpu"

    def __init__(
        self, device: Device, shapes: Shapes | None = None, run_ahead: bool = True
    ) -> None:
        self.device, self.adapter, self.shapes = device, device.name, shapes
        self.weight_bytes = 0
        self.slots = 1
        self.run_ahead = run_ahead
        self.warnings: list[str] = []
        self._packs: Packs = {}
        self._program: Program | None = None

    @property
    def program(self) -> Program:
        assert self._program, "no model is loaded"
        return self._program

    @property
    def max_tokens(self) -> int:
        paced = STEP_SUBMITS * self.device.pace.budget / self.program.loaded.model.multiplications
        return min(self.program.tokens, max(32, power_of_two(paced)))

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        if model.spec.head_size > MAX_HEAD_SIZE:
            raise DeviceError(
                f"This model's heads hold {model.spec.head_size} values, and the webgpu back end "
                f"takes at most {MAX_HEAD_SIZE}. Use the cpu back end."
            )
        with ExitStack() as undo:
            packs = await self._pack(model, weights, progress, undo)
            vectors = await weights.vectors(model)
            by_matrix = {r.matrix: pack for recipes, pack in packs.items() for r in recipes}
            await self._install(Loaded(model, by_matrix, vectors), progress, confirm)
            undo.pop_all()
        for recipes in self._packs.keys() - packs.keys():
            self._packs[recipes].arena.free()
        self._packs = packs
        self.weight_bytes = sum(pack.nbytes for pack in packs.values())
        self.weight_bytes += sum(vector.nbytes for vector in vectors.values())

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        await self._install(replace(self.program.loaded, model=model), lambda *_: None, confirm)

    async def _install(self, loaded: Loaded, progress: Progress, confirm: Confirm) -> None:
        progress("kernels", 0, 1)
        tokens, plain = self._capacity(loaded.model), self.shapes or default_shapes(self.device)
        shapes = self.shapes or await choose_shapes(self.device, loaded, tokens)
        while True:
            program = Program(self.device, loaded, shapes, tokens, self.slots)
            try:
                await program.compile()
                await check_program(program, partial(progress, "kernels"))
                await self.device.run()
                progress("kernels", 1, 1)
                await confirm()
                break
            except BaseException as error:
                program.free()
                # A shape that was measured on two stages, or with an older driver, may yet fail.
                fatal = isinstance(error, DeviceLostError | OutOfMemoryError)
                if fatal or shapes == plain or not isinstance(error, DeviceError):
                    raise
                shapes = plain
        self._free_program()
        self._program, self.shapes = program, shapes
        self._ahead = Ahead(program, self.run_ahead)

    def _free_program(self) -> None:
        if self._program:
            self._ahead.free()
            self._program.free()

    async def _pack(
        self, model: Model, weights: Weights, progress: Progress, undo: ExitStack
    ) -> Packs:
        packs, fresh = {}, []
        for fused in (each for part in fuse(model)[1:] for each in part if isinstance(each, Fused)):
            if recipes := tuple(map(weights.recipe, fused.matrices)):
                if (pack := self._packs.get(recipes)) is None:
                    pack = Pack(self.device, recipes)
                    undo.callback(pack.arena.free)
                    fresh.append(pack)
                packs[recipes] = pack
        await self.device.run()  # a model that does not fit fails here, before anything is read

        held: dict[Recipe, list[Segment]] = defaultdict(list)
        for segment in (segment for pack in self._packs.values() for segment in pack.segments):
            held[segment.recipe].append(segment)
        done, total = 0, sum(pack.nbytes for pack in fresh)

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress("weights", done, total)

        filler = Filler(self.device, held, advance)
        try:
            for segment in (segment for pack in fresh for segment in pack.segments):
                await filler.fill(segment)
            await self.device.run()
        finally:
            filler.close()
        return packs

    def _capacity(self, model: Model) -> int:
        """As many tokens as the largest buffer of values allows."""
        stored = [e.stored for part in fuse(model)[:-1] for e in part if isinstance(e, Fused)]
        fitting = power_of_two(self.device.binding_limit / (4 * max(map(stride_of, stored))))
        return min(64 if self.device.software else MAX_TOKENS, max(32, fitting))

    async def reserve(self, slots: int) -> None:
        old = self.program
        program = Program(self.device, old.loaded, old.resources.shapes, old.tokens, slots)
        with ExitStack() as undo:
            undo.callback(program.free)
            memories = old.loaded.model.memories
            pairs = [(old.state(m, 0, old.slots), program.state(m, 0, old.slots)) for m in memories]
            self._ahead.halt()
            self.device.copy(pairs)
            await self.device.run()
            undo.pop_all()
        self._ahead.move_to(program)
        old.free()
        self._program, self.slots = program, slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        self._ahead.take_back(slot)
        for memory in self.program.loaded.model.memories:
            buffer, offset, _ = self.program.state(memory, slot)
            self.device.write(buffer, offset, state[memory.name])

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        self._ahead.take_back(slot, position)
        memories = self.program.loaded.model.memories
        data = await self.device.run(
            reads=[self.program.state(memory, slot) for memory in memories]
        )
        arrays = np.split(data.view(np.float32), np.cumsum([m.size for m in memories[:-1]]))
        return {m.name: each.reshape(m.shape) for m, each in zip(memories, arrays, strict=True)}

    async def step(self, step: Step) -> Results:
        return await self._ahead.step(step)

    async def machine(self, plan: Plan, tokens: int) -> Machine:
        from rwkv_web.backends.webgpu.machine import GpuMachine

        with ExitStack() as undo:
            undo.callback((machine := GpuMachine(self.program, plan)).free)
            await machine.prepare(tokens)
            undo.pop_all()
        return machine

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        for segment in self.program.loaded.packs[matrix].segments:
            if segment.recipe.matrix == matrix:
                for start, stop in segment.slices():
                    yield await segment.read(self.device, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        device = self.device
        return {
            **device.about,
            "software": device.software,
            "lost": device.lost,
            "known_answer_check": f"{len(dict(device.checked))} kernels passed",
            "shapes": repr(self.shapes),
            "max_rows": self.max_tokens,
            "submit_multiplications": device.pace.budget,
            "counts": dict(device.counts),
        }

    def dispose(self) -> None:
        self._free_program()
        for pack in self._packs.values():
            pack.arena.free()
        self._program, self._packs = None, {}
