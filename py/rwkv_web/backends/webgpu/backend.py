"""The webgpu back end: it loads a model onto a device, and runs its steps."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.base import (
    Capacity,
    Confirm,
    Progress,
    Results,
    Step,
    always_confirm,
    ignore_progress,
    max_outputs,
)
from rwkv_web.backends.webgpu.calibration import choose_shapes, is_worth_a_search
from rwkv_web.backends.webgpu.compiler.allocation import largest_row_bytes
from rwkv_web.backends.webgpu.compiler.fusion import FusedModel, fuse
from rwkv_web.backends.webgpu.device.base import Device
from rwkv_web.backends.webgpu.executor import GpuExecutor
from rwkv_web.backends.webgpu.idle_search import IdleSearch
from rwkv_web.backends.webgpu.known_answers import check_known_answers
from rwkv_web.backends.webgpu.search_record import default_shapes
from rwkv_web.backends.webgpu.shaders.rounding import power_of_two_below
from rwkv_web.backends.webgpu.shaders.shapes import MAX_THREADS, STEP_TOKENS, Shapes, StepShape
from rwkv_web.backends.webgpu.speculation.decoder import SpeculativeDecoder
from rwkv_web.backends.webgpu.speculation.drafter import Drafter
from rwkv_web.backends.webgpu.weights.packs import GpuWeights
from rwkv_web.backends.webgpu.weights.upload import upload_weights
from rwkv_web.errors import DeviceError, DeviceLostError, OutOfMemoryError
from rwkv_web.models.model import Model
from rwkv_web.models.parameters import Matrix
from rwkv_web.models.plan import Plan
from rwkv_web.models.weights import Weights

MAX_HEAD_SIZE = MAX_THREADS  # a head has one workgroup, with a thread for each of its values
MAX_STEP_SUBMITS = 16  # a stop request is only seen between steps
MIN_TOKENS = 32  # in a step of inference, however large the model
MAX_SOFTWARE_TOKENS = 64


class WebGpuBackend:
    """The `Backend` that runs a model on a GPU, through WebGPU."""

    name = "webgpu"

    def __init__(
        self, device: Device, shapes: Shapes | None = None, speculative: bool = True
    ) -> None:
        """Without `shapes`, the first load chooses them."""
        self.device = device
        self.adapter = device.name
        self.shapes = shapes
        self.speculative = speculative
        self.weights = GpuWeights()
        self.weight_bytes = 0
        self.slots = 1
        self.warnings: list[str] = []
        self._decoder: SpeculativeDecoder | None = None
        self._idle_search: IdleSearch | None = None

    @property
    def decoder(self) -> SpeculativeDecoder:
        assert self._decoder, "no model is loaded"
        return self._decoder

    @property
    def inference(self) -> GpuExecutor:
        return self.decoder.executor

    @property
    def max_tokens(self) -> int:
        executor = self.inference
        affordable = MAX_STEP_SUBMITS * self.device.pace.budget / executor.model.multiplications
        return min(executor.tokens, max(MIN_TOKENS, power_of_two_below(affordable)))

    async def load(
        self, model: Model, weights: Weights, progress: Progress, confirm: Confirm = always_confirm
    ) -> None:
        if model.spec.head_size > MAX_HEAD_SIZE:
            raise DeviceError(
                f"This model's heads hold {model.spec.head_size} values, and the webgpu back end "
                f"takes at most {MAX_HEAD_SIZE}. Use the cpu back end."
            )
        old = self.weights
        chooses_shapes = self.shapes is None
        fused = fuse(model)
        groups = fused.matrix_groups()
        new = await upload_weights(self.device, model, weights, groups, old, progress)
        try:
            await self._install(fused, new, progress, confirm)
        except BaseException:
            new.free(keeping=old)
            raise
        self._stop_idle_search()
        old.free(keeping=new)
        self.weights = new
        self.weight_bytes = new.nbytes
        if chooses_shapes and is_worth_a_search(new):
            self._idle_search = IdleSearch(self.inference)
            self._idle_search.start()

    def _stop_idle_search(self) -> None:
        """Call this before weights are freed."""
        if self._idle_search:
            self._idle_search.stop()
        self._idle_search = None

    async def compile(self, model: Model, confirm: Confirm = always_confirm) -> None:
        await self._install(fuse(model), self.weights, ignore_progress, confirm)

    async def _install(
        self, fused: FusedModel, weights: GpuWeights, progress: Progress, confirm: Confirm
    ) -> None:
        """Compile the model for inference and check it, and then replace the last one."""
        progress("kernels", 0, 1)
        safe_shapes = self.shapes or default_shapes(self.device)
        safe_capacity = self._inference_capacity(fused, safe_shapes)
        shapes = self.shapes or await choose_shapes(self.device, fused, weights, safe_capacity)

        async def checked_decoder(shapes: Shapes) -> SpeculativeDecoder:
            with ExitStack() as undo:
                capacity = self._inference_capacity(fused, shapes)
                executor = GpuExecutor(self.device, fused, weights, shapes, capacity)
                undo.callback(executor.free)
                drafter = Drafter(executor)
                await executor.compile_shaders()
                await self.device.compile([drafter.shader])
                await check_known_answers(executor, drafter, partial(progress, "kernels"))
                await self.device.run()
                progress("kernels", 1, 1)
                await confirm()
                undo.pop_all()
            return SpeculativeDecoder(executor, drafter, self.speculative)

        try:
            decoder = await checked_decoder(shapes)
        except OutOfMemoryError:
            if shapes.step == StepShape():
                raise
            decoder = await checked_decoder(replace(shapes, step=StepShape()))
        except DeviceError as error:
            if isinstance(error, DeviceLostError) or shapes == safe_shapes:
                raise
            # A shape that was measured on two stages, or with an older driver, may yet fail.
            decoder = await checked_decoder(safe_shapes)
        if self._decoder:
            self._decoder.free()
        self._decoder = decoder
        self.shapes = decoder.executor.shapes

    def _inference_capacity(self, fused: FusedModel, shapes: Shapes) -> Capacity:
        fitting = self.device.binding_limit / largest_row_bytes(fused, with_head=False)
        most = MAX_SOFTWARE_TOKENS if self.device.software else shapes.step.tokens
        tokens = min(most, max(MIN_TOKENS, power_of_two_below(fitting)))
        return Capacity(tokens, max_outputs(fused.model, tokens), self.slots)

    async def executor(self, plan: Plan, tokens: int) -> GpuExecutor:
        device = self.device
        fused = fuse(plan)
        # One less, because a history has an entry more than there are tokens.
        fitting = device.binding_limit // largest_row_bytes(fused, with_head=True) - 1
        tokens = max(1, min(tokens, self.inference.tokens, STEP_TOKENS, fitting))
        with ExitStack() as undo:
            executor = GpuExecutor(
                device,
                fused,
                self.weights,
                self.inference.shapes,
                Capacity(tokens, outputs=tokens),
                sizes=["many"],
                max_dispatch_weights=device.pace.budget // tokens,
            )
            undo.callback(executor.free)
            await executor.compile_shaders()
            await device.run()  # what does not fit fails here
            undo.pop_all()
        return executor

    async def reserve(self, slots: int) -> None:
        old = self.inference
        with ExitStack() as undo:
            new = old.with_slots(slots)
            undo.callback(new.free)
            drafter = Drafter(new)
            self.decoder.cancel_bursts()
            states = [
                (old.memory_span(memory, 0, self.slots), new.memory_span(memory, 0, self.slots))
                for memory in old.model.memories
            ]
            self.device.copy(states)
            await self.device.run()
            undo.pop_all()
        self.decoder.move_to(new, drafter)
        self.slots = slots

    def write_state(self, slot: int, state: Mapping[str, Floats]) -> None:
        self.decoder.roll_back(slot)
        for memory in self.inference.model.memories:
            self.inference.write(memory, state[memory.name], slot)

    async def read_state(self, slot: int, position: int) -> dict[str, Floats]:
        self.decoder.roll_back(slot, position)
        memories = self.inference.model.memories
        arrays = await self.inference.read_memories(memories, slot)
        return {memory.name: array for memory, array in zip(memories, arrays, strict=True)}

    async def step(self, step: Step) -> Results:
        return await self.decoder.step(step)

    async def read_matrix(self, matrix: Matrix) -> AsyncIterator[Bytes]:
        for segment in self.weights.segments[matrix]:
            for start, stop in segment.slices():
                yield await segment.read(self.device, start, stop)

    def diagnostics(self) -> dict[str, Any]:
        device = self.device
        passed = {shader for shader, _ in device.checked}
        return {
            **device.about,
            "software": device.software,
            "lost": device.lost,
            "known_answer_check": f"{len(passed)} kernels passed",
            "shapes": repr(self.shapes),
            "submit_multiplications": device.pace.budget,
            "counts": dict(device.counts),
        }

    def dispose(self) -> None:
        self._stop_idle_search()
        if self._decoder:
            self._decoder.free()
        self.weights.free()
        self._decoder = None
        self.weights = GpuWeights()
