"""Loads a model onto a WebGPU device and runs its steps."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import Progress, Results, Step
from rwkv_web.backends.commit import before_commit
from rwkv_web.backends.webgpu.check import check_plan
from rwkv_web.backends.webgpu.device import Device
from rwkv_web.backends.webgpu.dispatch import MAX_ROWS
from rwkv_web.backends.webgpu.packs import Filler, Pack, Piece
from rwkv_web.backends.webgpu.plan import Loaded, Plan
from rwkv_web.backends.webgpu.shapes import Shapes
from rwkv_web.backends.webgpu.tuning import choose_shapes, default_shapes
from rwkv_web.backends.webgpu.values import group_values, padded
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError
from rwkv_web.models.hooks import Hook
from rwkv_web.models.model import Model, matrices_of, vectors_of
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.weights import Recipe, Weights

MAX_HEAD_SIZE = 256  # a thread per value, in one workgroup
# Multiplications in one submit. A slow GPU does this many in under a second, which is about what
# an operating system's watchdog allows.
STEP_WORK = 200e9

Packs = dict[tuple[Recipe, ...], Pack]


class WebGpuBackend:
    name = "webgpu"

    def __init__(self, device: Device, shapes: Shapes | None = None) -> None:
        self.device, self.adapter, self.shapes = device, device.name, shapes
        self.weight_bytes = self.max_rows = 0
        self.slots = 1
        self.has_shortlist = False
        self._packs: Packs = {}
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        assert self._plan, "no model is loaded"
        return self._plan

    async def load(
        self, model: Model, weights: Weights, hooks: Sequence[Hook], progress: Progress
    ) -> None:
        if model.spec.head_size > MAX_HEAD_SIZE:
            raise DeviceError(
                f"This model's heads hold {model.spec.head_size} values, and the webgpu back end "
                f"takes at most {MAX_HEAD_SIZE}. Use the cpu back end."
            )
        with ExitStack() as undo:
            packs = await self._pack(model, weights, progress, undo)
            wanted = dict.fromkeys(v for stage in model.stages for v in vectors_of(stage))
            vectors = {vector: await weights.vector(vector) for vector in wanted}
            by_matrix = {r.matrix: pack for recipes, pack in packs.items() for r in recipes}
            progress("kernels", 0, 1)
            self.max_rows = self._max_rows(model)
            loaded = Loaded(model, hooks, by_matrix, vectors)
            plan = await self._best_plan(loaded, progress)
            undo.callback(plan.free)
            progress("kernels", 1, 1)
            await before_commit()
            undo.pop_all()

        self._packs = {key: pack for key, pack in self._packs.items() if key not in packs}
        self.dispose()  # of the last plan, and of the packs that this one does not use
        self._packs, self._plan, self.shapes = packs, plan, plan.resources.shapes
        self.has_shortlist = plan.shortlister is not None
        self.weight_bytes = sum(pack.nbytes for pack in packs.values())
        self.weight_bytes += sum(vector.nbytes for vector in vectors.values())

    async def _best_plan(self, loaded: Loaded, progress: Progress) -> Plan:
        """A shape that was measured on two stages, or with an older driver, may yet fail."""
        if self.shapes:
            return await self._checked_plan(loaded, self.shapes, progress)
        plain = default_shapes(self.device)
        if (measured := await choose_shapes(self.device, loaded, self.max_rows)) != plain:
            try:
                return await self._checked_plan(loaded, measured, progress)
            except DeviceError as error:
                if isinstance(error, DeviceLostError | OutOfMemoryError):
                    raise
        return await self._checked_plan(loaded, plain, progress)

    async def _checked_plan(self, loaded: Loaded, shapes: Shapes, progress: Progress) -> Plan:
        plan = Plan(self.device, loaded, shapes, self.max_rows, self.slots)
        with ExitStack() as undo:
            undo.callback(plan.free)
            await plan.compile()
            await check_plan(plan, partial(progress, "kernels"))
            await self.device.run()
            undo.pop_all()
        return plan

    async def _pack(
        self, model: Model, weights: Weights, progress: Progress, undo: ExitStack
    ) -> Packs:
        packs, fresh = {}, []
        for stage in model.stages:
            if recipes := tuple(map(weights.recipe, matrices_of(stage))):
                if (pack := self._packs.get(recipes)) is None:
                    pack = Pack(self.device, recipes)
                    undo.callback(pack.arena.free)
                    fresh.append(pack)
                packs[recipes] = pack
        await self.device.run()  # a model that does not fit fails here, before anything is read

        held: dict[Recipe, list[Piece]] = defaultdict(list)
        for piece in (piece for pack in self._packs.values() for piece in pack.pieces):
            held[piece.recipe].append(piece)
        done, total = 0, sum(pack.nbytes for pack in fresh)

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress("weights", done, total)

        filler = Filler(self.device, held, advance)
        try:
            for piece in (piece for pack in fresh for piece in pack.pieces):
                await filler.fill(piece)
            await self.device.run()
        finally:
            filler.close()
        return packs

    def _max_rows(self, model: Model) -> int:
        """As many as the watchdog and the largest buffer of values allow, as a power of two."""
        work = sum(m.rows * m.columns for stage in model.body[1:] for m in matrices_of(stage))
        widest = max(
            sum(padded(model.widths[name]) for name in group)
            for group in group_values(model)
            if "logits" not in group
        )
        limit = min(STEP_WORK / work, self.device.binding_limit / (4 * widest))
        most = 64 if self.device.software else MAX_ROWS
        return min(most, max(32, 1 << int(limit).bit_length() >> 1))

    async def reserve(self, slots: int) -> None:
        old = self.plan
        plan = Plan(self.device, old.loaded, old.resources.shapes, self.max_rows, slots)
        with ExitStack() as undo:
            undo.callback(plan.free)
            memories = old.loaded.model.memories
            pairs = [(old.state(m, 0, old.slots), plan.state(m, 0, old.slots)) for m in memories]
            if old.shortlister and plan.shortlister:
                pairs.append((old.shortlister.kept(0, old.slots), plan.shortlister.kept(0)))
            self.device.copy(pairs)
            await self.device.run()
            undo.pop_all()
        old.free()
        self._plan, self.slots = plan, slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        for memory in self.plan.loaded.model.memories:
            buffer, offset, _ = self.plan.state(memory, slot)
            self.device.write(buffer, offset, state[memory.name])

    async def read_state(self, slot: int) -> dict[str, Floats]:
        memories = self.plan.loaded.model.memories
        data = await self.device.run(reads=[self.plan.state(memory, slot) for memory in memories])
        pieces = np.split(data.view(np.float32), np.cumsum([m.size for m in memories[:-1]]))
        return {m.name: piece.reshape(m.shape) for m, piece in zip(memories, pieces, strict=True)}

    async def step(self, step: Step) -> Results:
        return await self.plan.run(step)

    async def kept_logits(self, slot: int) -> Floats:
        assert self.plan.shortlister
        return (await self.device.run(reads=[self.plan.shortlister.kept(slot)])).view(np.float32)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        for piece in self.plan.loaded.packs[matrix].pieces:
            if piece.recipe.matrix == matrix:
                for start, stop in piece.slices():
                    yield await piece.read(self.device, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        device = self.device
        return {
            **device.about,
            "software": device.software,
            "lost": device.lost,
            "known_answer_check": f"{len(device.checked)} kernels passed",
            "shapes": repr(self.shapes),
            "max_rows": self.max_rows,
            "counts": dict(device.counts),
        }

    def dispose(self) -> None:
        if self._plan:
            self._plan.free()
        for pack in self._packs.values():
            pack.arena.free()
        self._plan, self._packs = None, {}
