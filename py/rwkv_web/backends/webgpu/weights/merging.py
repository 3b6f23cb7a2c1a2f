"""Merges, quantises and interleaves a matrix on the GPU, a slice of rows at a time."""

import numpy as np

from rwkv_web.arrays import Bytes, Floats
from rwkv_web.backends.webgpu.device.base import UNIFORM, Arena, Buffer, Command, Device, Span
from rwkv_web.backends.webgpu.shaders.layouts import Place, RowLayout, layout_of
from rwkv_web.backends.webgpu.shaders.rounding import divide_up, round_up
from rwkv_web.backends.webgpu.shaders.templates import Shader, shader, struct_bytes, struct_type
from rwkv_web.checkpoint.edits import Blend, LowRank
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.finite import check_finite
from rwkv_web.formats.tensor import Tensor
from rwkv_web.models.weights import MatrixSlice, ReadSlice, Recipe

WORK_BYTES = 16 << 20
ENCODER_COLUMNS = 128  # that one thread of an encoder packs
ENCODER_THREADS = 16  # in a workgroup
THREADS = 64  # in a workgroup of the other kernels here
INTERLEAVE_ROWS = 8  # that one thread turns, for two columns


class Merger:
    """Makes the matrices that cannot be uploaded as the file has them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._limit = min(WORK_BYTES, device.binding_limit)
        self._arena = Arena(device)
        self._work: Buffer | None = None  # made on first use

    def most_rows(self, recipe: Recipe) -> int:
        """How many rows of this matrix one call of `merge` can take."""
        return self._limit // (16 * _stride(recipe))

    async def merge(
        self,
        recipe: Recipe,
        start: int,
        stop: int,
        target: Span,
        read: ReadSlice = MatrixSlice.read,
    ) -> None:
        """Leave rows `start` to `stop` of the finished matrix in `target`."""
        stored = await read(MatrixSlice(recipe, start, stop))
        self._work = self._work or self._arena.buffer(self._limit)
        job = _Job(Arena(self._device), recipe, start, stop, self._work)
        try:
            if not layout_of(recipe).format.in_strips:
                await job.merge(stored, target)
            elif recipe.verbatim:
                await job.interleave(job.upload(recipe.base, stored), target)
            else:
                rows = job.arena.buffer(target.size)
                await job.merge(stored, Span(rows, 0, target.size))
                await job.interleave(rows, target)
            await self._device.run(job.commands)
        finally:
            job.arena.free()

    def close(self) -> None:
        self._arena.free()


class _Job:
    """The dispatches for one slice. `work` holds it as f32 in between."""

    def __init__(self, arena: Arena, recipe: Recipe, start: int, stop: int, work: Buffer) -> None:
        self.arena = arena
        self.recipe = recipe
        self.start = start
        self.stop = stop
        self.work = work
        self.columns = recipe.matrix.columns
        self.stride = _stride(recipe)
        self.commands: list[Command] = []

    async def merge(self, stored: Bytes, target: Span) -> None:
        await self._unpack(self.recipe.base, stored, keep=0, scale=1)
        for edit in self.recipe.edits:
            if isinstance(edit, Blend):
                other = await edit.tensor.read(self.start, self.stop)
                await self._unpack(edit.tensor, other, edit.keep, edit.scale)
            else:
                await self._add_low_rank(edit)
        await self._encode(target)

    def upload(self, tensor: Tensor, stored: Bytes) -> Buffer:
        """A buffer with `stored`, which is this slice of the tensor."""
        check_finite(stored, tensor.dtype, self.recipe.matrix.name)
        return self.arena.holding(RowLayout(tensor.dtype, self.columns).arrange(stored))

    async def interleave(self, rows: Buffer, target: Span) -> None:
        place = self._uniform(
            "Strips", "load/interleave", start=target.offset // 16, columns=self.columns
        )
        buffers = {"place": place, "rows": rows, "strips": target.buffer}
        kernel = shader("load/interleave", WORKGROUP=THREADS)
        await self._add(kernel, divide_up(self.columns, 2 * THREADS), buffers, INTERLEAVE_ROWS)

    async def _unpack(self, tensor: Tensor, stored: Bytes, keep: float, scale: float) -> None:
        """work = keep × work + scale × tensor."""
        layout = RowLayout(tensor.dtype, self.columns)
        source = self.arena.device.weight_bindings(self.upload(tensor, stored))
        described = self._slice(layout.place(0, self.stop - self.start), keep, scale * tensor.scale)
        kernel = shader("load/unpack", WORKGROUP=THREADS, FORMATS=(layout.format,))
        groups = divide_up(self.columns, THREADS * layout.format.span)
        await self._add(kernel, groups, {**source, "slice": described})

    async def _add_low_rank(self, edit: LowRank) -> None:
        up = await self._floats(edit.up[self.start : self.stop])
        down = await self._floats(edit.down)
        down = np.pad(down, [(0, 0), (0, 4 * self.stride - self.columns)])
        factors = {"rank": len(down), "stride": self.stride, "scale": edit.scale}
        buffers = {
            "factors": self._uniform("Factors", "load/low_rank", **factors),
            "up": self.arena.holding(up),
            "down": self.arena.holding(down),
        }
        kernel = shader("load/low_rank", WORKGROUP=THREADS)
        await self._add(kernel, divide_up(self.stride, THREADS), buffers)

    async def _encode(self, target: Span) -> None:
        layout = RowLayout(self.recipe.dtype, self.columns)
        kernel = shader(
            f"encode/{layout.format.file}", WORKGROUP=ENCODER_THREADS, format=layout.format
        )
        described = self._slice(layout.place(target.offset, self.stop - self.start))
        groups = divide_up(self.columns, ENCODER_THREADS * ENCODER_COLUMNS)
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
        return self.arena.holding(struct_bytes(layout, **fields), UNIFORM)

    async def _add(
        self, kernel: Shader, groups: int, buffers: dict[str, Buffer], thread_rows: int = 1
    ) -> None:
        device = self.arena.device
        await device.compile([kernel])
        bound = device.bind(kernel, {"work": self.work, **buffers})
        self.commands.append(Command(*bound, groups, (self.stop - self.start) // thread_rows))


def _stride(recipe: Recipe) -> int:
    """A row of `work`, in vectors of four."""
    return round_up(recipe.matrix.columns, ENCODER_COLUMNS) // 4
