"""Merges, quantises and interleaves a matrix on the GPU, a slice of rows at a time."""

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.backends.webgpu.device import UNIFORM, Arena, Buffer, Command, Device, Span
from rwkv_web.backends.webgpu.layout import Place, RowLayout, layout_of
from rwkv_web.backends.webgpu.shaders import Shader, packed, shader, struct_type
from rwkv_web.checkpoint.edits import Blend, LowRank
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.weights import Recipe

WORK_BYTES = 16 << 20
CHUNK = 128  # columns that an encoder's thread packs


class Merger:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._limit = min(WORK_BYTES, device.binding_limit)
        self._lasting = Arena(device)

    def most_rows(self, recipe: Recipe) -> int:
        return self._limit // (16 * _stride(recipe))

    async def merge(self, recipe: Recipe, start: int, stop: int, target: Span) -> None:
        """Leave rows `start` to `stop` of the finished matrix in `target`."""
        work = next(iter(self._lasting.buffers), None) or self._lasting.buffer(self._limit)
        job = _Job(Arena(self._device), recipe, start, stop, work)
        try:
            if not layout_of(recipe).format.in_strips:
                await job.merge(target)
            elif recipe.verbatim:
                await job.interleave(await job.upload(recipe.base), target)
            else:
                rows = job.arena.buffer(target.size)
                await job.merge(Span(rows, 0, target.size))
                await job.interleave(rows, target)
            await self._device.run(job.commands)
        finally:
            job.arena.free()

    def close(self) -> None:
        self._lasting.free()


class _Job:
    """The dispatches for one slice. `work` holds it as f32 in between."""

    def __init__(self, arena: Arena, recipe: Recipe, start: int, stop: int, work: Buffer) -> None:
        self.arena, self.recipe, self.start, self.stop, self.work = arena, recipe, start, stop, work
        self.columns, self.stride = recipe.matrix.columns, _stride(recipe)
        self.commands: list[Command] = []

    async def merge(self, target: Span) -> None:
        await self._unpack(self.recipe.base, keep=0, scale=1)
        for edit in self.recipe.edits:
            if isinstance(edit, Blend):
                await self._unpack(edit.tensor, edit.keep, edit.scale)
            else:
                await self._add_low_rank(edit)
        await self._encode(target)

    async def upload(self, tensor: Tensor) -> Buffer:
        stored = await tensor.read(self.start, self.stop)
        check_finite(stored, tensor.dtype, self.recipe.matrix.name)
        return self.arena.holding(RowLayout(tensor.dtype, self.columns).arrange(stored))

    async def interleave(self, rows: Buffer, target: Span) -> None:
        place = self._uniform(
            "Strips", "interleave", start=target.offset // 16, columns=self.columns
        )
        buffers = {"place": place, "rows": rows, "strips": target.buffer}
        await self._add(shader("interleave"), -(-self.columns // 128), buffers, rows_each=8)

    async def _unpack(self, tensor: Tensor, keep: float, scale: float) -> None:
        layout = RowLayout(tensor.dtype, self.columns)
        source = self.arena.device.weights_in(await self.upload(tensor))
        described = self._slice(layout.place(0, self.stop - self.start), keep, scale * tensor.scale)
        kernel = shader("unpack", FORMATS=(layout.format,))
        groups = -(-self.columns // (64 * layout.format.span))
        await self._add(kernel, groups, {**source, "slice": described})

    async def _add_low_rank(self, edit: LowRank) -> None:
        up = await self._floats(edit.up[self.start : self.stop])
        down = await self._floats(edit.down)
        down = np.pad(down, [(0, 0), (0, 4 * self.stride - self.columns)])
        factors = {"rank": len(down), "stride": self.stride, "scale": edit.scale}
        buffers = {
            "factors": self._uniform("Factors", "low_rank", **factors),
            "up": self.arena.holding(up),
            "down": self.arena.holding(down),
        }
        await self._add(shader("low_rank"), -(-self.stride // 64), buffers)

    async def _encode(self, target: Span) -> None:
        layout = RowLayout(self.recipe.dtype, self.columns)
        kernel = shader(f"encode/{layout.format.file}", format=layout.format)
        described = self._slice(layout.place(target.offset, self.stop - self.start))
        groups = -(-self.columns // (16 * CHUNK))
        await self._add(kernel, groups, {"packed": target.buffer, "slice": described})

    async def _floats(self, tensor: Tensor) -> Floats:
        values = await tensor.floats()
        check_finite(values.view(np.uint8), F32, f"that adapts {self.recipe.matrix.name}")
        return values

    def _slice(self, place: Place, keep: float = 0, scale: float = 0) -> Buffer:
        sizes = {"columns": self.columns, "stride": self.stride}
        return self._uniform("Slice", "include/slice", place=place, **sizes, keep=keep, scale=scale)

    def _uniform(self, struct: str, source: str, **fields: object) -> Buffer:
        layout = struct_type(struct, source, "include/weights")
        return self.arena.holding(packed(layout, **fields), UNIFORM)

    async def _add(
        self, kernel: Shader, groups: int, buffers: dict[str, Buffer], rows_each: int = 1
    ) -> None:
        device = self.arena.device
        await device.compile([kernel])
        bound = device.bind(kernel, {"work": self.work, **buffers})
        self.commands.append(Command(*bound, groups, (self.stop - self.start) // rows_each))


def _stride(recipe: Recipe) -> int:
    """A row of `work`, in vectors of four."""
    return -(-recipe.matrix.columns // CHUNK) * CHUNK // 4
